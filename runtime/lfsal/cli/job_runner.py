"""Execution and reporting of the jobs of `lfsal predict`."""

import json
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from lfsal.cli.output_paths import STDIO_PATH, PredictionJob
from lfsal.errors import LfsalError, require_extra, summarize_error
from lfsal.image.encoding import SUFFIXES_BY_FORMAT, encode_image, save_image
from lfsal.output_options import OutputOptions
from lfsal.parallel import get_cpu_count, map_unordered
from lfsal.predictor import Predictor
from lfsal.result import Result
from lfsal.video.formats import is_video_file


class _Outcome(NamedTuple):
    """Whether a job succeeded, its line for stderr, and its record for `--json`."""

    is_success: bool
    message: str | None = None
    record: dict[str, object] | None = None


class JobRunner(NamedTuple):
    """Runs jobs and prints their outcomes. A job that fails does not stop the others."""

    predictor: Predictor
    options: OutputOptions
    as_json: bool
    thread_count: int | None

    def run_jobs(self, jobs: Sequence[PredictionJob]) -> int:
        """Run the images of `jobs` in parallel and then each video; return the success count."""
        image_jobs = [job for job in jobs if not is_video_file(job.input_path)]
        if len(image_jobs) > 1:
            success_count = self._run_in_parallel(image_jobs)
            jobs = [job for job in jobs if is_video_file(job.input_path)]
        else:
            success_count = 0
        return success_count + sum(self._report(self._try_job(job)) for job in jobs)

    def report_failure(self, input_path: Path, message: str) -> None:
        """Print that `input_path` was not processed, because of `message`."""
        self._report(_describe_failure(input_path, message))

    def _run_in_parallel(self, jobs: Sequence[PredictionJob]) -> int:
        from lfsal.console import create_progress_bar  # Deferred: one image does not need Rich.

        with create_progress_bar() as progress_bar:
            outcomes = map_unordered(self._try_job, jobs, self.thread_count or get_cpu_count())
            return sum(map(self._report, progress_bar.track(outcomes, total=len(jobs))))

    def _report(self, outcome: _Outcome) -> bool:
        if outcome.message:
            print(f"lfsal: {outcome.message}", file=sys.stderr)
        if self.as_json:
            _write_to_stdout(f"{json.dumps(outcome.record)}\n".encode())
        return outcome.is_success

    def _try_job(self, job: PredictionJob) -> _Outcome:
        try:
            return self._run_video(job) if is_video_file(job.input_path) else self._run_image(job)
        except LfsalError as error:
            message = str(error)
        except (MemoryError, OSError, ValueError) as error:
            message = f"{job.input_path}: {summarize_error(error)}"
        except Exception as error:
            message = f"{job.input_path}: {type(error).__name__}: {summarize_error(error)}"
        return _describe_failure(job.input_path, message)

    def _run_image(self, job: PredictionJob) -> _Outcome:
        is_stdin = job.input_path == STDIO_PATH
        result = self.predictor.predict(sys.stdin.buffer.read() if is_stdin else job.input_path)
        if self.options.selection:
            result = result.select(**self.options.selection)
        input_name = "stdin" if is_stdin else job.input_path
        message = None if result.has_foreground else f"{input_name}: no subject found"
        outcome = _Outcome(True, message, _describe_result(job, result) if self.as_json else None)
        if job.output_path is not None:
            image = self.options.render(result)
            del result  # Frees the decoded photo before encoding.
            if job.output_path == STDIO_PATH:
                suffix = SUFFIXES_BY_FORMAT[self.options.image_format or "png"][0]
                _write_to_stdout(encode_image(image, suffix, self.options.quality))
            else:
                save_image(image, job.output_path, self.options.quality)
        return outcome

    def _run_video(self, job: PredictionJob) -> _Outcome:
        # Deferred to reduce start-up time.
        with require_extra("video", job.input_path):
            from lfsal.video.pipeline import process_video
        from lfsal.console import create_progress_bar

        assert job.output_path is not None
        with create_progress_bar() as progress_bar:
            task = progress_bar.add_task(job.input_path.name, total=None)
            notices = process_video(
                job.input_path,
                job.output_path,
                self.predictor,
                self.options,
                self.thread_count or get_cpu_count(),
                lambda count, total: progress_bar.update(task, completed=count, total=total),
            )
        for notice in notices:
            print(f"lfsal: {job.input_path}: {notice}", file=sys.stderr)
        return _Outcome(True)


def _describe_result(job: PredictionJob, result: Result) -> dict[str, object]:
    width, height = result.size
    return {
        "input": str(job.input_path),
        "output": job.output_path and str(job.output_path),
        "width": width,
        "height": height,
        "subjects": [
            {"box": subject.box, "area": subject.area, "confidence": round(subject.confidence, 4)}
            for subject in result.subjects
        ],
    }


def _describe_failure(input_path: Path, message: str) -> _Outcome:
    return _Outcome(False, message, {"input": str(input_path), "error": message})


def _write_to_stdout(content: bytes) -> None:
    # Rich replaces `sys.stdout` during a progress bar, but its `buffer` is still the real one.
    try:
        sys.stdout.buffer.write(content)
        sys.stdout.buffer.flush()
    except OSError as error:
        with suppress(OSError):
            sys.stdout.close()  # Otherwise the interpreter retries the write on exit.
        raise LfsalError(f"cannot write to stdout: {summarize_error(error)}") from error

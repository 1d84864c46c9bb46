#!/usr/bin/env bash
# Prints the library's latencies as JSON, with Android's native graphics and desktop TFLite.
source "$(dirname "$0")/robolectric.sh"

"$tools_directory/build-apk.sh" >&2
tflite_group=desktop
compile_tests "$tools_directory/benchmark"
result_path=$output_directory/benchmark.json
run_junit -XX:TieredStopAtLevel=4 -Doutput="$result_path" \
    org.junit.runner.JUnitCore org.lfsal.benchmark.FrameBenchmark >&2
cat "$result_path"

#!/usr/bin/env bash
# Runs the benchmarks behind docs/results.md and the model cards, writes each result to
# benchmarks/results/BENCHMARK.json, and regenerates the docs' tables and images. Linux only.
# Requires `make export MODELS="mobile large resnet18 shufflenet vgg16"`.
#
#   benchmarks/scripts/measure.sh DATA_DIRECTORY [BENCHMARK...]
#
# DATA_DIRECTORY contains the datasets DUTS-TR, DUTS-TE, ECSSD, DAVIS, lfsd, ecssd-100, rgbd-20,
# alphamatting (its low-resolution training set) and gfm (demo/src/am2k of the GFM repository),
# and the files u2netp_float16.tflite (U2-Netp), large.jpg (with a salient object) and photo.heic.
# web-peer is the directory that web_demo/benchmark/measure-latency.ts takes.
# Without BENCHMARK, all of default_benchmarks are run.
set -euo pipefail
data_directory=$(realpath "${1:?usage: measure.sh DATA_DIRECTORY [BENCHMARK...]}")
shift
cd "$(dirname "$0")/../.."
PATH=$PWD/.venv/bin:$PATH

peer_model=$data_directory/u2netp_float16.tflite
fp32_models=(build/models/mobile-fp32.{tflite,onnx})
reduced_precision_models=(build/models/mobile-{fp16,int8}.{tflite,onnx})
smaller_models=(build/sizes/{160,192}/mobile-fp16.tflite)
int8_model=weights/mobile-int8.tflite
default_benchmarks=(
    speed threads sizes sizes-DUTS-TE ECSSD DUTS-TE claims runtime edges selection video flicker
    frame web LFSD LFSD-teachers mobile-formats
    {resnet18,vgg16,shufflenet}-{ECSSD,formats}
    {resnet18,shufflenet}-DUTS-TE large-{ECSSD,DUTS-TE}
    {focal,gfrnet}-light-focus
)

# run_script NAME ARGUMENT...
run_script() {
    python "benchmarks/scripts/$1.py" "${@:2}"
}

export_smaller_models() {
    for size in 160 192; do
        lfsal export mobile --size $size --format tflite --precision fp16 -o build/sizes/$size >&2
    done
}

# score_models DATASET MODEL...
score_models() {
    lfsal bench "${@:2}" --data "$data_directory/$1" --seconds 0 --json
}

# run_benchmark BENCHMARK prints the result as JSON.
run_benchmark() {
    local benchmark=$1
    case $benchmark in
    speed)
        lfsal bench "${fp32_models[@]}" "${reduced_precision_models[@]}" \
            build/models/large-fp16.onnx "$peer_model" --seconds 4 --json
        ;;
    threads) lfsal bench "${reduced_precision_models[@]}" --threads 2 --json ;;
    sizes)
        export_smaller_models
        lfsal bench "${smaller_models[@]}" "$peer_model" --seconds 4 --json |
            sed "s|$data_directory/||"
        ;;
    sizes-DUTS-TE)
        export_smaller_models
        score_models DUTS-TE "${smaller_models[@]}"
        ;;
    ECSSD | DUTS-TE) score_models "$benchmark" runtime/lfsal/mobile.onnx "$int8_model" ;;
    *-ECSSD | *-DUTS-TE) score_models "${benchmark#*-}" "build/models/${benchmark%%-*}-fp16.onnx" ;;
    *-formats)
        local model_name=${benchmark%-formats}
        score_models ecssd-100 "$model_name" "build/models/$model_name"-*.{tflite,onnx,mlpackage}
        ;;
    claims) lfsal claims --threads 1 --json ;;
    runtime)
        run_script benchmark_runtime "$data_directory/DUTS-TE/DUTS-TE-Image" \
            "$data_directory/large.jpg" --peer "$peer_model" --heic "$data_directory/photo.heic" \
            --model "$int8_model" --json
        ;;
    edges)
        run_script evaluate_boundaries --alphamatting "$data_directory/alphamatting" \
            --gfm "$data_directory/gfm" --davis "$data_directory/DAVIS" --json
        ;;
    selection) run_script evaluate_selection "$data_directory"/{DUTS-TR,DAVIS} --json ;;
    video) run_script benchmark_video "$data_directory/DAVIS/JPEGImages/1080p/hike" --json ;;
    flicker) run_script evaluate_flicker "$data_directory/DAVIS" --json ;;
    *-focus)
        run_script ablate_focal_stack "${benchmark%-focus}" \
            --validation "$data_directory/DUTS-TR" --data "$data_directory/rgbd-20" --json
        ;;
    LFSD)
        lfsal evaluate "$data_directory/lfsd" \
            --model=weights/{mobile,shufflenet,resnet18,vgg16,large}.safetensors --json
        ;;
    LFSD-teachers)
        lfsal evaluate "$data_directory/lfsd" --model=weights/{focal,gfrnet}-light.safetensors --json
        ;;
    frame) android_demo/tools/benchmark.sh ;;
    web)
        npm --prefix web_demo run --silent build >&2
        npm --prefix web_demo run --silent benchmark -- "$(realpath "$data_directory/web-peer")"
        ;;
    *)
        echo "unknown benchmark '$benchmark'; expected one of: ${default_benchmarks[*]}" >&2
        return 1
        ;;
    esac
}

[ $# -gt 0 ] || set -- "${default_benchmarks[@]}"
for benchmark in "$@"; do
    # The output is captured first, so that a failure does not truncate the previous result.
    result=$(run_benchmark "$benchmark")
    python -m json.tool --indent 1 <<<"$result" >"benchmarks/results/$benchmark.json"
done
run_script update_doc_tables
run_script render_doc_images

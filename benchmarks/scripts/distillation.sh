#!/usr/bin/env bash
# Distillation ablation: trains the mobile student from ImageNet weights in five configurations,
# each for 900 steps of 64 images, and scores them. Takes minutes on a GPU. Rerun it to resume.
#
#   benchmarks/scripts/distillation.sh DATA_DIRECTORY OUTPUT_DIRECTORY
#
# DATA_DIRECTORY contains DUTS-TR and `unlabeled`, the images that weights/mobile.md describes.
# The run directories are written to OUTPUT_DIRECTORY.
set -euo pipefail
usage="usage: distillation.sh DATA_DIRECTORY OUTPUT_DIRECTORY"
data_directory=$(realpath "${1:?$usage}")
output_directory=${2:?$usage}
repository_root=$(realpath "$(dirname "$0")/../..")
PATH=$repository_root/.venv/bin:$PATH
labeled=(--data "$data_directory/DUTS-TR")
unlabeled=(--unlabeled "$data_directory/unlabeled")
checkpoints=()

# train_student NAME RECIPE EPOCHS BATCH_SIZE ARGUMENT...
train_student() {
    checkpoints+=("$(lfsal train "$2" "${labeled[@]}" -o "$output_directory/$1" --set name="$1" \
        --set train.epochs="$3" --set train.batch="$4" --set 'train.random_sizes=[]' \
        --set train.int8_from=1 --set train.steady=0 --set data.favour_small=0 "${@:5}")")
}

sharpened=("${unlabeled[@]}" --set distil.sfd=0 --set distil.pseudo_label_temperature=0.5)
train_student no-teacher mobile 5.7325 64 --set 'train.sizes=[]' --set train.encoder_lr=6e-4 \
    --set train.weight_decay=0.03 --set augment.distant=0.2 --set data.reports=1
train_student soft mobile-release 1.1292 64 "${unlabeled[@]}" --set distil.features=0
train_student sharpened mobile-release 1.1292 64 "${sharpened[@]}" --set distil.features=0
train_student sharpened+features mobile-release 1.1292 64 "${sharpened[@]}"
train_student sharpened+features+remix mobile-release 0.5646 32 "${sharpened[@]}" \
    --set distil.remix=1

result=$(python "$repository_root/benchmarks/scripts/evaluate_distillation.py" "${checkpoints[@]}" \
    "${labeled[@]}" "${unlabeled[@]}" --json)
python -m json.tool --indent 1 <<<"$result" >"$repository_root/benchmarks/results/distillation.json"
python "$repository_root/benchmarks/scripts/update_doc_tables.py"

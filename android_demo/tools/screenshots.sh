#!/usr/bin/env bash
# Usage: screenshots.sh IMAGE OUTPUT_DIRECTORY
# Renders each screen of the output of build-apk.sh, with the default model on desktop TFLite.
source "$(dirname "$0")/robolectric.sh"

tflite_group=desktop
compile_tests "$tools_directory/screenshots" "$app_source_directory/test/java"
mkdir -p "$2"
run_junit -Dimage="$1" -Doutput="$2" org.junit.runner.JUnitCore org.lfsal.demo.ScreenshotWriter

#!/usr/bin/env bash
# Usage: unit-tests.sh [CLASS...]
# Runs the JUnit and Robolectric tests of both modules against the output of build-apk.sh.
source "$(dirname "$0")/robolectric.sh"

test_directories=({"$library_source_directory","$app_source_directory"}/test/java)
compile_tests "${test_directories[@]}"

# Test classes with the same shadows share a sandbox, so Android is loaded only once.
echo "shadows=org.lfsal.demo.ActivitiesTest\$ShadowDelegateLog" \
    >"$output_directory/tests/classes/robolectric.properties"

test_classes=("$@")
if (($# == 0)); then
    mapfile -t test_classes < <(
        find "${test_directories[@]}" -name '*Test.java' -printf '%P\n' |
            sed -e 's/\.java$//' -e 's|/|.|g' | sort
    )
fi
run_junit org.junit.runner.JUnitCore "${test_classes[@]}"

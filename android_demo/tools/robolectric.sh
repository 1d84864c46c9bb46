# shellcheck shell=bash
# Sourced by the scripts that run the output of build-apk.sh under Robolectric.
source "$(dirname "$0")/common.sh"

# The tests use TFLite 2.19, which is closer to the versions on phones but is slow on int8 models.
tflite_group=old-desktop

# Usage: compile_tests SOURCE_DIRECTORY...
# Compiles the sources with the test fixtures, and sets $test_classpath.
compile_tests() {
    local work_directory=$output_directory/tests
    local class_directory=$work_directory/classes
    local jar_path
    download_artifacts test
    download_artifacts "$tflite_group"
    rm -rf "$work_directory"
    mkdir -p "$class_directory/com/android/tools"
    extract_class_jars "$work_directory/jars" "$dependency_directory"/test/*.aar

    # Robolectric reads this file, which the Android Gradle plugin normally generates.
    cat >"$class_directory/com/android/tools/test_config.properties" <<END
android_custom_package=org.lfsal.demo
android_merged_manifest=$staging_directory/AndroidManifest.xml
android_merged_assets=$staging_directory/assets
android_resource_apk=$apk_path
END

    test_classpath=$class_directory
    for jar_path in {"$staging_directory","$work_directory"}/jars/*.jar \
        "$dependency_directory"/{"$tflite_group",test}/*.jar; do
        if [[ $jar_path != */android-all-* ]]; then
            test_classpath+=:$jar_path
        fi
    done
    # The framework JARs go last because they bundle older versions of some of those libraries.
    # javac cannot extend an instrumented class, so it sees the uninstrumented framework first.
    local plain_jar instrumented_jar
    plain_jar=$(echo "$dependency_directory"/build/android-all-*.jar)
    instrumented_jar=$(echo "$dependency_directory"/test/android-all-*-16-*.jar)
    compile_java "$test_classpath:$plain_jar:$instrumented_jar" "$class_directory" \
        "$library_source_directory/testFixtures" "$@"
    test_classpath+=:$instrumented_jar
}

# Usage: run_junit [JVM_OPTION...] org.junit.runner.JUnitCore CLASS...
run_junit() {
    java -XX:TieredStopAtLevel=1 -XX:+UseSerialGC --enable-native-access=ALL-UNNAMED \
        --add-opens java.base/java.io=ALL-UNNAMED \
        --add-opens java.base/jdk.internal.access=ALL-UNNAMED \
        -Drobolectric.conscryptMode=OFF \
        -Drobolectric.offline=true -Drobolectric.dependency.dir="$dependency_directory/test" \
        -Dorg.bytedeco.javacpp.cachedir="$dependency_directory/javacpp" \
        -cp "$test_classpath" "$@"
}

#!/usr/bin/env bash
# Builds the library without Gradle or the Android SDK, and prints the AAR's path. Also writes a
# Maven repository with the AAR, its sources and a POM that declares LiteRT.
source "$(dirname "$0")/common.sh"
require_tools javac jar curl unzip
download_artifacts build

version=$(<VERSION)
work_directory=$output_directory/aar
content_directory=$work_directory/content
release_prefix=$output_directory/maven/org/lfsal/lfsal/$version/lfsal-$version
rm -rf "$work_directory"
mkdir -p "$content_directory/assets" "$(dirname "$release_prefix")"

# Compiling against Android 8.0 turns any use of a newer framework API into a compile error.
framework_jar=$(echo "$dependency_directory"/build/android-all-*.jar)
extract_class_jars "$work_directory/jars" "$dependency_directory"/build/*.aar
compile_java "$framework_jar:$work_directory/jars/*" "$work_directory/classes" \
    "$library_source_directory/main/java"
jar --create --no-manifest --file "$content_directory/classes.jar" -C "$work_directory/classes" .

# The Android Gradle plugin adds the package and the minimum API level in the same way.
sed -e 's/<manifest /&package="org.lfsal" /' \
    -e "s/<application>/<uses-sdk android:minSdkVersion=\"$(read_version minSdk)\" \/>\n    &/" \
    "$library_source_directory/main/AndroidManifest.xml" >"$content_directory/AndroidManifest.xml"
touch "$content_directory/R.txt"
cp weights/{mobile-int8,refiner-photo,refiner-frame}.tflite "$content_directory/assets"
cp LICENSE weights/TERMS.md "$content_directory"
jar --create --no-manifest --file "$aar_path" -C "$content_directory" .

cp "$aar_path" "$release_prefix.aar"
jar --create --file "$release_prefix-sources.jar" -C "$library_source_directory/main/java" .
sed -e "s/@VERSION@/$version/" -e "s/@LITERT_VERSION@/$(read_version litert)/" \
    "$tools_directory/pom-template.xml" >"$release_prefix.pom"
echo "$aar_path"

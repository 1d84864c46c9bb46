#!/usr/bin/env bash
# Builds the app against the AAR, without Gradle or the Android SDK, and prints the APK's path.
source "$(dirname "$0")/common.sh"
require_tools aapt2 zipalign apksigner zip
"$tools_directory/build-aar.sh" >/dev/null

framework_jar=$(echo "$dependency_directory"/build/android-all-*.jar)
dexer_jar=$(echo "$dependency_directory"/build/r8-*.jar)
min_sdk_version=$(read_version minSdk)
jar_directory=$staging_directory/jars
generated_source_directory=$staging_directory/sources
manifest_path=$staging_directory/AndroidManifest.xml
keystore_path=$output_directory/debug.keystore

rm -rf "$staging_directory"
mkdir -p "$staging_directory"/{assets,lib} "$generated_source_directory"

# Extract the classes of the library and of TFLite, and TFLite's native libraries.
extract_class_jars "$jar_directory" "$aar_path" "$dependency_directory"/build/*.aar
for archive_path in "$dependency_directory"/build/tensorflow-lite{,-gpu}-[0-9]*.aar; do
    unzip -q "$archive_path" 'jni/*' -d "$staging_directory"
done
mv "$staging_directory"/jni/{arm64-v8a,x86_64} "$staging_directory/lib"

# Copy the models. A committed file overwrites an exported file with the same name.
shopt -s nullglob
for model_path in build/models/*.tflite weights/mobile-*-float-input.tflite; do
    cp "$model_path" "$staging_directory/assets"
done
unzip -qo "$aar_path" 'assets/*' -d "$staging_directory"

# Merge the library's <uses-native-library> elements into the app's manifest.
grep '<uses-native-library' "$library_source_directory/main/AndroidManifest.xml" \
    >"$staging_directory/native-libraries.xml"
sed -e 's/<manifest /&package="org.lfsal.demo" /' \
    -e 's/<application$/& android:extractNativeLibs="false"/' \
    -e "/android:theme=.*>$/r $staging_directory/native-libraries.xml" \
    "$app_source_directory/main/AndroidManifest.xml" >"$manifest_path"

# Compile the resources and generate R.java. Debian's aapt2 predates <uses-native-library>, so
# manifest validation errors are downgraded to warnings and that warning is filtered out.
aapt2 compile --dir "$app_source_directory/main/res" -o "$staging_directory/resources.zip"
aapt2 link -I "$framework_jar" --manifest "$manifest_path" --warn-manifest-validation \
    --min-sdk-version "$min_sdk_version" --target-sdk-version "$(read_version targetSdk)" \
    --version-code 1 --version-name "$(<VERSION)" -0 arsc \
    --java "$generated_source_directory" \
    -o "$staging_directory/unaligned.apk" "$staging_directory/resources.zip" \
    2> >(grep -v uses-native-library >&2)

# TFLite is not on the app's compile classpath, as in an app that depends on the library's POM.
compile_java "$framework_jar:$jar_directory/lfsal.jar" "$staging_directory/classes" \
    "$app_source_directory/main/java" "$generated_source_directory"
jar --create --file "$jar_directory/app.jar" -C "$staging_directory/classes" .
java -XX:TieredStopAtLevel=1 -cp "$dexer_jar" com.android.tools.r8.D8 --release \
    --min-api "$min_sdk_version" --lib "$framework_jar" \
    --lib "$(dirname "$(dirname "$(realpath "$(command -v javac)")")")" \
    --output "$staging_directory" "$jar_directory"/*.jar

# Package and align. Models and native libraries are memory-mapped, so they are not compressed.
(
    cd "$staging_directory"
    zip -q unaligned.apk classes.dex
    zip -qrD0 unaligned.apk assets lib
)
zipalign -f -p 4 "$staging_directory/unaligned.apk" "$staging_directory/aligned.apk"

# Sign with a debug key, which the first build generates.
if [ ! -f "$keystore_path" ]; then
    keytool -genkeypair -keystore "$keystore_path" -storepass android -alias debug -keyalg RSA \
        -validity 10000 -dname "CN=lfsal debug" >/dev/null 2>&1
fi
apksigner sign --ks "$keystore_path" --ks-pass pass:android --v4-signing-enabled false \
    --out "$apk_path" "$staging_directory/aligned.apk"
echo "$apk_path"

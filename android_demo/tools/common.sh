# shellcheck shell=bash disable=SC2034
# Sourced by the other scripts in this directory. Changes to the repository root, to which all
# paths are relative.
set -euo pipefail
cd "$(dirname "$0")/../.."
tools_directory=android_demo/tools
library_source_directory=android_demo/lfsal/src
app_source_directory=android_demo/app/src
output_directory=build/android
dependency_directory=$output_directory/lib
staging_directory=$output_directory/staging
aar_path=$output_directory/lfsal.aar
apk_path=$output_directory/lfsal-demo.apk

# Usage: read_version NAME
# Prints an entry of the version catalog, which the Gradle build reads too.
read_version() {
    sed -n "s/^$1 = \"\([^\"]*\)\"$/\1/p" android_demo/gradle/libs.versions.toml
}

# Usage: require_tools NAME...
require_tools() {
    local tool packages
    for tool in "$@"; do
        if ! command -v "$tool" >/dev/null; then
            packages=$(xargs <"$tools_directory/packages.txt")
            echo "$tool was not found in PATH; on Debian or Ubuntu, run: apt-get install $packages" >&2
            exit 1
        fi
    done
}

# Usage: download_file ARTIFACT_PATH OUTPUT_PATH
# Searches the repositories in order, as Gradle does.
download_file() {
    local repository_url
    for repository_url in "${MAVEN_CENTRAL:-https://repo.maven.apache.org/maven2}" \
        "${GOOGLE_MAVEN:-https://dl.google.com/dl/android/maven2}"; do
        curl --fail --silent --location --retry 3 --output "$2" "$repository_url/$1" && return
    done
    echo "cannot download $1 from Maven Central or from Google's Maven repository" >&2
    return 1
}

# Usage: download_artifacts GROUP
# Downloads the missing GROUP entries of artifacts.txt into $dependency_directory/GROUP, and deletes
# the files of other versions. A download gets its final name only after its checksum is verified.
download_artifacts() {
    local group=$1
    local checksum artifact_path output_path
    mkdir -p "$dependency_directory/$group"
    for output_path in "$dependency_directory/$group"/*.[ja]ar; do
        grep -q "^$group .*/${output_path##*/}$" "$tools_directory/artifacts.txt" ||
            rm -f "$output_path"
    done
    grep "^$group " "$tools_directory/artifacts.txt" | while read -r _ checksum artifact_path; do
        output_path=$dependency_directory/$group/${artifact_path##*/}
        if [ -f "$output_path" ]; then
            continue
        fi
        download_file "$artifact_path" "$output_path.part"
        echo "$checksum  $output_path.part" | sha256sum --check --quiet
        mv "$output_path.part" "$output_path"
    done
}

# Usage: extract_class_jars OUTPUT_DIRECTORY AAR...
# Writes each AAR's classes.jar to OUTPUT_DIRECTORY, under the AAR's name.
extract_class_jars() {
    local jar_directory=$1 archive_path
    mkdir -p "$jar_directory"
    for archive_path in "${@:2}"; do
        unzip -p "$archive_path" classes.jar >"$jar_directory/$(basename "$archive_path" .aar).jar"
    done
}

# Usage: compile_java CLASSPATH OUTPUT_DIRECTORY SOURCE_DIRECTORY...
# Compiles at the language level of the Gradle build.
compile_java() {
    find "${@:3}" -name '*.java' -print0 |
        xargs -0 javac -J-XX:TieredStopAtLevel=1 --release "$(read_version java)" -proc:none \
            -encoding UTF-8 -g -cp "$1" -d "$2"
}

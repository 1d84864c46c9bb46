"""Tests of the Android library and app: their packages, and their Java tests."""

import io
import platform
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from xml.etree import ElementTree

import pytest

import lfsal
from helpers import ROOT
from lfsal_benchmarks import android

ANDROID_DIRECTORY = ROOT / "android_demo"
TOOLS_DIRECTORY = ANDROID_DIRECTORY / "tools"
VERSIONS = tomllib.loads((ANDROID_DIRECTORY / "gradle/libs.versions.toml").read_text())["versions"]
INT8_MODEL_PATH = ROOT / "weights/mobile-int8.tflite"
GPU_MODEL_PATH = ROOT / "weights/mobile-fp16-float-input.tflite"
REFINER_PATHS = [ROOT / f"weights/refiner-{name}.tflite" for name in ("photo", "frame")]
REQUIRED_TOOLS = ("javac", "aapt2", "dexdump")

ELF_MAGIC = b"\x7fELF"
ELF_MACHINE_OFFSET = 18
ELF_MACHINE_AARCH64 = 183

pytestmark = [
    pytest.mark.xdist_group("android"),
    pytest.mark.skipif(
        sys.platform != "linux" or not all(shutil.which(tool) for tool in REQUIRED_TOOLS),
        reason="requires Linux and the packages in android_demo/tools/packages.txt",
    ),
]


def run_command(*command):
    """Run `command` in the repository root, assert that it succeeds, and return stdout + stderr."""
    process = subprocess.run(command, capture_output=True, text=True, errors="replace", cwd=ROOT)
    output = process.stdout + process.stderr
    assert process.returncode == 0, output
    return output


def count_java_tests():
    """Return the number of `@Test` annotations in both modules' test sources."""
    return sum(
        len(re.findall(r"^\s*@Test\b", path.read_text(encoding="utf-8"), re.MULTILINE))
        for path in ANDROID_DIRECTORY.glob("*/src/test/**/*.java")
    )


@pytest.fixture(scope="module")
def apk_path():
    """Build the AAR and the APK, and return the APK's path."""
    run_command(TOOLS_DIRECTORY / "build-apk.sh")
    return ROOT / "build/android/lfsal-demo.apk"


@pytest.fixture(scope="module")
def aar_path(apk_path):
    return apk_path.with_name("lfsal.aar")


@pytest.fixture(scope="module")
def disassembly(apk_path):
    """Return the disassembled DEX bytecode. `dexdump` fails if the DEX file does not verify."""
    return run_command("dexdump", "-d", apk_path)


def test_aar_contains_classes_models_and_license_terms(aar_path):
    with zipfile.ZipFile(aar_path) as archive:
        for model_path in [INT8_MODEL_PATH, *REFINER_PATHS]:
            assert archive.read(f"assets/{model_path.name}") == model_path.read_bytes()
        assert {"R.txt", "LICENSE", "TERMS.md"} <= set(archive.namelist())
        manifest = ElementTree.fromstring(archive.read("AndroidManifest.xml"))
        class_names = zipfile.ZipFile(io.BytesIO(archive.read("classes.jar"))).namelist()
    assert manifest.get("package") == "org.lfsal"
    assert list(manifest.find("uses-sdk").attrib.values()) == ["26"]
    assert "org/lfsal/Segmenter.class" in class_names
    assert not [name for name in class_names if "/demo/" in name or "tensorflow" in name]


def test_aar_has_no_record_classes(aar_path):
    # An app that compiles for Java 11, which is the default, cannot convert records to DEX.
    with zipfile.ZipFile(aar_path) as archive:
        jar = zipfile.ZipFile(io.BytesIO(archive.read("classes.jar")))
    assert not [name for name in jar.namelist() if b"java/lang/Record" in jar.read(name)]


def test_maven_repository_has_aar_and_declares_litert(aar_path):
    version = (ROOT / "VERSION").read_text().strip()
    directory = aar_path.parent / "maven/org/lfsal/lfsal" / version
    assert (directory / f"lfsal-{version}.aar").read_bytes() == aar_path.read_bytes()
    pom = ElementTree.parse(directory / f"lfsal-{version}.pom")
    dependencies = {
        element.findtext("{*}artifactId"): element.findtext("{*}version")
        for element in pom.iterfind(".//{*}dependency")
    }
    artifact_names = ["litert", "litert-gpu", "litert-gpu-api"]
    assert dependencies == dict.fromkeys(artifact_names, VERSIONS["litert"])


def test_public_api_has_complete_javadoc(aar_path, tmp_path):
    classpath = f"{aar_path.parent}/lib/build/*:{aar_path.parent}/staging/jars/*"
    source_directory = ANDROID_DIRECTORY / "lfsal/src/main/java/org/lfsal"
    source_paths = sorted(source_directory.glob("*.java"))
    options = ["-Xdoclint:all/protected", "-Werror", "-proc:none", "-Xlint:-classfile"]
    run_command("javac", *options, "-cp", classpath, "-d", tmp_path, *source_paths)


def test_documented_java_example_compiles(aar_path, tmp_path):
    page = (ROOT / "docs/apps.md").read_text("utf-8")
    (source,) = re.findall(r"^```java\n(.*?)^```$", page, re.MULTILINE | re.DOTALL)
    source_path = tmp_path / "Example.java"
    source_path.write_text(source, "utf-8")
    classpath = f"{aar_path.parent}/lib/build/*:{aar_path.parent}/staging/jars/lfsal.jar"
    run_command("javac", "-proc:none", "-cp", classpath, source_path)


def test_apk_is_signed_and_aligned(apk_path):
    assert "Scheme v2): true" in run_command("apksigner", "verify", "--verbose", apk_path)
    # Some zipalign versions misspell the word as "succesful".
    assert "succes" in run_command("zipalign", "-c", "-v", "-p", "4", apk_path)


def test_apk_contains_models(apk_path):
    with zipfile.ZipFile(apk_path) as archive:
        for model_path in [INT8_MODEL_PATH, GPU_MODEL_PATH, *REFINER_PATHS]:
            assert archive.read(f"assets/{model_path.name}") == model_path.read_bytes()


def test_gpu_model_has_float_input_and_default_checkpoint():
    gpu_info = lfsal.load(GPU_MODEL_PATH).info
    assert gpu_info.input_type == "float32"
    assert gpu_info.checkpoint_sha256 == lfsal.load(INT8_MODEL_PATH).info.checkpoint_sha256


@pytest.mark.parametrize(
    "library_name", ["libtensorflowlite_jni.so", "libtensorflowlite_gpu_jni.so"]
)
def test_apk_contains_arm64_library(apk_path, library_name):
    with zipfile.ZipFile(apk_path) as archive:
        library_bytes = archive.read(f"lib/arm64-v8a/{library_name}")
    assert library_bytes[: len(ELF_MAGIC)] == ELF_MAGIC
    assert library_bytes[ELF_MACHINE_OFFSET] == ELF_MACHINE_AARCH64


def test_apk_stores_memory_mapped_files_uncompressed(apk_path):
    with zipfile.ZipFile(apk_path) as archive:
        compression_types = {
            entry.compress_type
            for entry in archive.infolist()
            if entry.filename.endswith((".tflite", ".so", ".arsc"))
        }
    assert compression_types == {zipfile.ZIP_STORED}


def test_manifest_declares_package_sdk_versions_and_only_camera_permission(apk_path):
    badging = run_command("aapt2", "dump", "badging", apk_path)
    assert f"package: name='{android.PACKAGE}'" in badging
    assert re.search("(sdkVersion|minSdkVersion):'26'", badging)  # The key varies by aapt2 version.
    assert "targetSdkVersion:'36'" in badging
    assert re.findall("uses-permission: name='(.*?)'", badging) == ["android.permission.CAMERA"]


def test_manifest_has_library_opencl_declaration(apk_path):
    manifest = run_command("aapt2", "dump", "xmltree", "--file", "AndroidManifest.xml", apk_path)
    assert re.search(r"E: uses-native-library.*\n.*libOpenCL\.so", manifest)
    assert re.search(r"extractNativeLibs\S*=false", manifest)


def test_benchmark_activity_requires_dump_permission(apk_path):
    manifest = run_command("aapt2", "dump", "xmltree", "--file", "AndroidManifest.xml", apk_path)
    activity_name = android.ACTIVITY.split("/")[1]
    matching_elements = [element for element in manifest.split("E: ") if activity_name in element]
    assert len(matching_elements) == 1
    assert "android.permission.DUMP" in matching_elements[0]


def test_bytecode_has_no_lambdas_or_method_handles(disassembly):
    # Android has no LambdaMetafactory, so these instructions crash unless D8 desugars them.
    assert not re.search("invoke-custom|invoke-polymorphic|java/lang/invoke", disassembly)


def test_bytecode_has_no_java_9_buffer_methods(disassembly):
    # Java 9 added overrides that return the subclass instead of Buffer. Older Android lacks them.
    covariant_method_pattern = r"nio/\w+Buffer;\.(rewind|position|flip|clear):\(I?\)L.*\wBuffer;"
    assert not re.search(covariant_method_pattern, disassembly)


def test_bytecode_defines_all_referenced_app_and_tflite_classes(disassembly):
    defined_classes = set(re.findall(r"Class descriptor  : '(.*?)'", disassembly))
    referenced_classes = set(re.findall(r"(Lorg/(?:tensorflow|lfsal)/[\w/$]+;)\.", disassembly))
    assert "Lorg/tensorflow/lite/gpu/GpuDelegate;" in defined_classes
    assert referenced_classes <= defined_classes


@pytest.mark.skipif(
    platform.machine() != "x86_64", reason="Robolectric's native graphics require x86-64"
)
@pytest.mark.usefixtures("apk_path")
def test_all_java_unit_tests_run_and_pass():
    expected_count = count_java_tests()
    assert expected_count > 0
    assert f"OK ({expected_count} tests)" in run_command(TOOLS_DIRECTORY / "unit-tests.sh")

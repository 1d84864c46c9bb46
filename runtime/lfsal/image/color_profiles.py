"""Translation of an input's color tags to an RGB ICC profile for its color outputs.

Pixel values are not converted. A grayscale ICC profile, a HEIF or AVIF nclx tag, and PNG `gAMA` and
`cHRM` chunks become an equivalent RGB profile, so a viewer displays the output like the input.
"""

import functools
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image

from lfsal.array_types import FloatArray
from lfsal.image.color_modes import convert_to_srgb, get_icc_color_space

_Chromaticities = tuple[float, ...]
"""The CIE x and y of the white point and of the red, green and blue primaries: eight values."""

_SRGB_CHROMATICITIES = (0.3127, 0.329, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06)
_D50_XYZ = np.array([0.9642, 1.0, 0.8249])
_BRADFORD_MATRIX = np.array(
    [[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]]
)
_SIGNAL_LEVELS = np.linspace(0, 1, 256)
"""The inputs at which tone curves are sampled: one for each 8-bit value."""

# Transfer characteristics of ITU-T H.273. Other codes are sRGB or are treated as sRGB.
_HDR_TRANSFER_NAMES = {16: "PQ", 18: "HLG"}
_BT709_TRANSFER_CODES = (1, 6, 11, 12, 14, 15)
_GAMMA_BY_TRANSFER_CODE = {4: 2.2, 5: 2.8, 8: 1.0, 17: 2.6}

# PNG encoders approximate sRGB with gamma 2.2 and rounded chromaticities.
_SRGB_GAMMA = 2.2
_GAMMA_TOLERANCE = 0.05
_CHROMATICITY_TOLERANCE = 0.002
_ICC_HEADER_SIZE = 128
_ICC_TAG_ENTRY_SIZE = 12


def create_output_profile(image_info: Mapping[Any, Any]) -> bytes | None:
    """Return the RGB ICC profile for a PIL image's `info`, after its conversion to RGB.

    It is None for sRGB and for missing or invalid color tags. HDR raises a `ValueError`.
    """
    if icc_profile := image_info.get("icc_profile"):
        color_space = get_icc_color_space(icc_profile)
        if color_space == b"GRAY":
            return _translate_gray_profile(icc_profile)
        return icc_profile if color_space == b"RGB " else None
    if nclx := image_info.get("nclx_profile"):
        return _translate_nclx_tag(nclx)
    if "srgb" in image_info:  # The PNG `sRGB` chunk overrides `gAMA` and `cHRM`.
        return None
    return _translate_png_chunks(image_info.get("gamma"), image_info.get("chromaticity"))


@functools.lru_cache(maxsize=8)
def _translate_gray_profile(icc_profile: bytes) -> bytes | None:
    gray_ramp = Image.frombytes("L", (256, 1), bytes(range(256)))
    try:
        srgb_ramp = convert_to_srgb(gray_ramp, icc_profile)
    except ValueError:
        return None
    srgb_levels = np.asarray(srgb_ramp)[0, :, 1] / 255
    return _create_rgb_profile(_SRGB_CHROMATICITIES, _linearize_srgb(srgb_levels))


def _translate_nclx_tag(nclx: Mapping[str, Any]) -> bytes | None:
    transfer_code = nclx["transfer_characteristics"]
    if transfer_code in _HDR_TRANSFER_NAMES:
        raise ValueError(
            f"color outputs of HDR ({_HDR_TRANSFER_NAMES[transfer_code]}) images are not "
            "supported; convert the image to SDR or use the mask"
        )
    tone_curve = None
    if transfer_code in _BT709_TRANSFER_CODES:
        tone_curve = _linearize_bt709(_SIGNAL_LEVELS)
    elif transfer_code in _GAMMA_BY_TRANSFER_CODE:
        tone_curve = _SIGNAL_LEVELS ** _GAMMA_BY_TRANSFER_CODE[transfer_code]
    chromaticities = tuple(
        nclx[f"color_primary_{color}_{axis}"]
        for color in ("white", "red", "green", "blue")
        for axis in "xy"
    )
    return _create_profile_unless_srgb(chromaticities, tone_curve)


def _translate_png_chunks(
    encoding_gamma: float | None, chromaticities: _Chromaticities | None
) -> bytes | None:
    # A PNG text chunk can have the same `info` key as these chunks.
    if not isinstance(chromaticities, tuple):
        chromaticities = None
    tone_curve = None
    if isinstance(encoding_gamma, float) and encoding_gamma > 0:
        gamma = 1 / encoding_gamma
        if abs(gamma - _SRGB_GAMMA) > _GAMMA_TOLERANCE:
            tone_curve = _SIGNAL_LEVELS**gamma
    return _create_profile_unless_srgb(chromaticities, tone_curve)


def _create_profile_unless_srgb(
    chromaticities: _Chromaticities | None, tone_curve: FloatArray | None
) -> bytes | None:
    """Create a profile in which a missing or invalid component is that of sRGB."""
    if chromaticities is None or not _is_custom_gamut(chromaticities):
        if tone_curve is None:
            return None
        chromaticities = _SRGB_CHROMATICITIES
    if tone_curve is None:
        tone_curve = _linearize_srgb(_SIGNAL_LEVELS)
    return _create_rgb_profile(chromaticities, tone_curve)


def _is_custom_gamut(chromaticities: _Chromaticities) -> bool:
    """Return whether `chromaticities` are valid and differ from those of sRGB."""
    if np.allclose(chromaticities, _SRGB_CHROMATICITIES, atol=_CHROMATICITY_TOLERANCE):
        return False
    if not all(0 < value < 1 for value in chromaticities):
        return False
    return bool(abs(np.linalg.det(_to_xyz_columns(chromaticities)[:, 1:])) > 0.01)


def _linearize_srgb(signal: FloatArray) -> FloatArray:
    return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)


def _linearize_bt709(signal: FloatArray) -> FloatArray:
    return np.where(signal < 0.081, signal / 4.5, ((signal + 0.099) / 1.099) ** (1 / 0.45))


def _to_xyz_columns(chromaticities: _Chromaticities) -> FloatArray:
    """Return the 3 x 4 matrix with the x, y and z of white, red, green and blue as columns."""
    x, y = np.reshape(chromaticities, (4, 2)).T
    return np.stack([x, y, 1 - x - y])


def _compute_rgb_to_d50_matrix(chromaticities: _Chromaticities) -> FloatArray:
    """Return the matrix from linear RGB to XYZ, with the white point adapted to D50."""
    columns = _to_xyz_columns(chromaticities)
    white = columns[:, 0] / columns[1, 0]
    primaries = columns[:, 1:]
    rgb_to_xyz = primaries * np.linalg.solve(primaries, white)
    cone_gains = (_BRADFORD_MATRIX @ _D50_XYZ) / (_BRADFORD_MATRIX @ white)
    adaptation = np.linalg.inv(_BRADFORD_MATRIX) @ np.diag(cone_gains) @ _BRADFORD_MATRIX
    return adaptation @ rgb_to_xyz


def _create_rgb_profile(chromaticities: _Chromaticities, tone_curve: FloatArray) -> bytes:
    """Serialize an ICC 2.1 matrix/TRC display profile, which `ImageCms` cannot create."""
    red, green, blue = _compute_rgb_to_d50_matrix(chromaticities).T
    curve_samples = np.rint(tone_curve * 65535).astype(">u2")
    curve_tag = struct.pack(">4s4xI", b"curv", len(curve_samples)) + curve_samples.tobytes()
    tags = {
        # The 78 zero bytes are the empty Unicode and ScriptCode descriptions.
        b"desc": struct.pack(">4s4xI10s78x", b"desc", 10, b"lfsal RGB"),
        b"cprt": struct.pack(">4s4x16s", b"text", b"No copyright"),
        b"wtpt": _pack_xyz_tag(_D50_XYZ),
        b"rXYZ": _pack_xyz_tag(red),
        b"gXYZ": _pack_xyz_tag(green),
        b"bXYZ": _pack_xyz_tag(blue),
        b"rTRC": curve_tag,
        b"gTRC": curve_tag,
        b"bTRC": curve_tag,
    }
    tag_table = struct.pack(">I", len(tags))
    offset = _ICC_HEADER_SIZE + len(tag_table) + _ICC_TAG_ENTRY_SIZE * len(tags)
    for signature, content in tags.items():  # Each size is a multiple of 4, as ICC requires.
        tag_table += struct.pack(">4sII", signature, offset, len(content))
        offset += len(content)
    # Size, version, device class, color space, connection space, signature and illuminant.
    header = struct.pack(
        ">I4xI4s4s4s12x4s28x12s48x",
        offset,
        0x02100000,
        b"mntr",
        b"RGB ",
        b"XYZ ",
        b"acsp",
        _pack_fixed_point(_D50_XYZ),
    )
    return header + tag_table + b"".join(tags.values())


def _pack_xyz_tag(xyz: FloatArray) -> bytes:
    return b"XYZ \0\0\0\0" + _pack_fixed_point(xyz)


def _pack_fixed_point(values: FloatArray) -> bytes:
    """Serialize `values` as ICC `s15Fixed16Number`."""
    return np.rint(values * 65536).astype(">i4").tobytes()

<resources>
    <string name="app_name">lfsal</string>
    <string name="pick_image">Photo</string>
    <string name="camera">Camera</string>
    <string name="benchmark">Benchmark</string>
    <string name="save_cutout">Save cutout</string>
    <string name="share_cutout">Share cutout</string>
    <string name="save_blur">Save blur</string>
    <string name="share_blur">Share blur</string>
    <string name="switch_camera">Switch camera</string>
    <string name="gpu">GPU</string>
    <string name="overlay">Overlay</string>
    <string name="mask">Mask</string>
    <string name="cutout">Cutout</string>
    <string name="blur">Blur</string>
    <string name="result_description">Segmentation result</string>
    <string name="initial_status">Pick a photo, or share one to this app.</string>
    <string name="processing">Processing…</string>
    <string name="saved">Saved.</string>
    <string name="image_status">%1$d × %2$d, %3$.1f ms</string>
    <string name="no_subject_status">No subject found. %1$d × %2$d, %3$.1f ms</string>
    <string name="unsupported_share">The other app did not share the image as a content URI. Pick the photo here instead.</string>
    <string name="camera_status">%1$.1f ms, %2$.0f FPS</string>
    <string name="gpu_fallback">The GPU delegate failed, so the model runs on the CPU: %s</string>
    <string name="error_status">Error: %s</string>
    <string name="camera_permission_denied">The live preview requires the camera permission. Grant it in Settings.</string>
    <string name="camera_unavailable">The camera is not available.</string>
</resources>

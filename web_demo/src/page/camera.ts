/** Camera access, with a message for each way in which it can fail. */

import type { FacingMode } from "./state.ts";

const MESSAGES_BY_ERROR_NAME: Record<string, string> = {
  NotAllowedError:
    "Camera permission was denied. Allow the camera in the browser's site settings, and try again.",
  NotFoundError: "No camera was found on this device.",
  NotReadableError: "The camera could not be started. Another application may be using it.",
};

/** Plays a camera in `video` until `signal` is aborted, and returns its track. */
export async function openCamera(
  video: HTMLVideoElement,
  facingMode: FacingMode,
  signal: AbortSignal,
): Promise<MediaStreamTrack> {
  const stream = await requestCameraStream(facingMode);
  const [track] = stream.getVideoTracks();
  if (signal.aborted) {
    track.stop(); // Aborted while the permission prompt was open.
    throw signal.reason;
  }
  signal.addEventListener("abort", () => {
    track.stop();
    video.srcObject = null;
  });
  video.srcObject = stream;
  await video.play();
  return track;
}

export async function countCameras(): Promise<number> {
  const devices = await navigator.mediaDevices.enumerateDevices();
  return devices.filter((device) => device.kind === "videoinput").length;
}

/** Resolves when `video` presents its next frame, or `signal` is aborted. */
export function waitForFrame(video: HTMLVideoElement, signal: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    const finishWaiting = () => {
      signal.removeEventListener("abort", finishWaiting);
      resolve();
    };
    signal.addEventListener("abort", finishWaiting);
    video.requestVideoFrameCallback(finishWaiting);
  });
}

/** Mirrors the pixels themselves, so that the preview, a tap and the download agree. */
export function captureFrame(video: HTMLVideoElement, isMirrored: boolean): OffscreenCanvas {
  const canvas = new OffscreenCanvas(video.videoWidth, video.videoHeight);
  const context = canvas.getContext("2d", { willReadFrequently: true });
  if (isMirrored) {
    context?.setTransform(-1, 0, 0, 1, canvas.width, 0);
  }
  context?.drawImage(video, 0, 0);
  return canvas;
}

async function requestCameraStream(facingMode: FacingMode): Promise<MediaStream> {
  if (!isSecureContext) {
    throw new Error("The camera requires a secure context. Open this page on HTTPS or localhost.");
  }
  try {
    return await navigator.mediaDevices.getUserMedia({
      video: { facingMode, width: 640, height: 480 },
    });
  } catch (cause) {
    const { name, message } = cause as DOMException;
    throw new Error(MESSAGES_BY_ERROR_NAME[name] ?? `The camera failed: ${message}`, { cause });
  }
}

/** The page's single state. `Controller` changes it, and `renderState` shows it. */

import type { BackendInfo, DownloadProgress, Point, Segmentation } from "lfsal";

export type OutputKind = "cutout" | "blur" | "mask";
export type FacingMode = "user" | "environment";

export type ModelState =
  | { phase: "loading"; progress?: DownloadProgress | undefined; isStalled?: boolean }
  | { phase: "ready"; backendInfo: BackendInfo }
  | { phase: "failed"; message: string };

/** A photo or camera frame with its result. */
export interface Picture {
  /** Identifies the photo or the camera session. A new one resets the divider and the zoom. */
  source: { name: string; isCamera: boolean };
  /** The result for all subjects, unless a camera's stream follows a selected one. */
  baseResult: Segmentation | null;
  result: Segmentation;
  isSelected: boolean;
  totalMs: number;
}

export interface CameraState {
  facingMode: FacingMode;
  canSwitch: boolean;
  /** The position of the tap that selected the subject to follow. */
  point: Point | null;
}

export interface State {
  model: ModelState;
  picture: Picture | null;
  /** Describes the request in progress. `picture` is outdated until it has finished. */
  activity: string | null;
  /** Defined while the camera is starting or running. */
  camera: CameraState | null;
  outputKind: OutputKind;
  isZoomed: boolean;
  isEncoding: boolean;
  error: string | null;
}

export const INITIAL_STATE: State = {
  model: { phase: "loading" },
  picture: null,
  activity: null,
  camera: null,
  outputKind: "cutout",
  isZoomed: false,
  isEncoding: false,
  error: null,
};

/** Draws an output on `canvas`. The mask is the matte, so that it has the cutout's shape. */
export function drawOutput(
  result: Segmentation,
  outputKind: OutputKind,
  canvas: HTMLCanvasElement | OffscreenCanvas,
): void {
  const methodName = ({ cutout: "drawCutout", blur: "drawBlur", mask: "drawMatte" } as const)[
    outputKind
  ];
  result[methodName](canvas);
}

/** Typed references to the elements of index.html. */

function getElement<T extends HTMLElement>(id: string, elementClass: new () => T): T {
  const element = document.getElementById(id);
  if (!(element instanceof elementClass)) {
    throw new TypeError(`#${id} is missing or is not an ${elementClass.name}`);
  }
  return element;
}

export const elements = {
  choosePhotoButton: getElement("choose-photo", HTMLButtonElement),
  fileInput: getElement("file-input", HTMLInputElement),
  toggleCameraButton: getElement("toggle-camera", HTMLButtonElement),
  switchCameraButton: getElement("switch-camera", HTMLButtonElement),
  video: getElement("camera", HTMLVideoElement),
  samples: getElement("samples", HTMLElement),
  placeholder: getElement("placeholder", HTMLElement),
  stage: getElement("stage", HTMLElement),
  viewport: getElement("viewport", HTMLElement),
  handle: getElement("handle", HTMLElement),
  overlay: getElement("overlay", HTMLElement),
  overlayText: getElement("overlay-text", HTMLElement),
  progress: getElement("progress", HTMLProgressElement),
  retryButton: getElement("retry", HTMLButtonElement),
  zoomButton: getElement("zoom", HTMLButtonElement),
  closeErrorButton: getElement("close-error", HTMLButtonElement),
  comparison: getElement("comparison", HTMLElement),
  beforeCanvas: getElement("before", HTMLCanvasElement),
  afterCanvas: getElement("after", HTMLCanvasElement),
  divider: getElement("divider", HTMLInputElement),
  outputKinds: getElement("output-kinds", HTMLFieldSetElement),
  downloadButton: getElement("download", HTMLButtonElement),
  status: getElement("status", HTMLElement),
  error: getElement("error", HTMLElement),
  modelLatency: getElement("model-latency", HTMLElement),
  totalLatency: getElement("total-latency", HTMLElement),
  imageSize: getElement("image-size", HTMLElement),
  backend: getElement("backend", HTMLElement),
};

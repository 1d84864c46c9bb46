/** The ways to provide a photo: the file picker, drag and drop, the clipboard and the samples. */

import type { Controller } from "./controller.ts";
import { elements } from "./elements.ts";

export function listenForPhotos(controller: Controller): void {
  const { choosePhotoButton, fileInput, samples } = elements;
  const acceptTransfer = (dataTransfer: DataTransfer | null) => {
    const files = [...(dataTransfer?.files ?? [])];
    const file = files.find(({ type }) => type.startsWith("image/")) ?? files.at(0);
    if (file) {
      controller.openPhoto(file.name, () => file);
    } else {
      const error = "That is not a file. Drop or paste the image itself, not a link to it.";
      controller.updateState({ error });
    }
  };

  choosePhotoButton.addEventListener("click", () => fileInput.click());
  fileInput.addEventListener("change", () => {
    const file = fileInput.files?.item(0);
    fileInput.value = ""; // Choosing the same file again must fire another `change` event.
    if (file) {
      controller.openPhoto(file.name, () => file);
    }
  });

  document.addEventListener("paste", (event) => acceptTransfer(event.clipboardData));
  document.addEventListener("dragover", (event) => {
    event.preventDefault();
    document.body.classList.add("dragging");
  });
  document.addEventListener("dragleave", () => document.body.classList.remove("dragging"));
  document.addEventListener("drop", (event) => {
    event.preventDefault();
    document.body.classList.remove("dragging");
    acceptTransfer(event.dataTransfer);
  });

  for (const button of samples.querySelectorAll("button")) {
    const [{ src }] = button.getElementsByTagName("img");
    button.addEventListener("click", () =>
      controller.openPhoto(button.value, (signal) => fetchSample(src, signal)),
    );
  }
}

async function fetchSample(url: string, signal: AbortSignal): Promise<Blob> {
  const throwNetworkError = (cause: unknown): never => {
    throw new Error("the connection failed", { cause });
  };
  const response = await fetch(url, { signal }).catch(throwNetworkError);
  if (!response.ok) {
    throw new Error(`the server returned HTTP status ${response.status}`);
  }
  return response.blob().catch(throwNetworkError);
}

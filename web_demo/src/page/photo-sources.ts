/** The ways to provide a photo: the file picker, drag and drop, the clipboard and the samples. */

import { elements } from "./elements.ts";

/** Calls `onPhoto` with each file that the user provides, or `onError` if there is none. */
export function listenForPhotos(
  onPhoto: (file: File) => void,
  onError: (error: unknown) => void,
): void {
  const { choosePhotoButton, fileInput, samples } = elements;
  const acceptTransfer = (dataTransfer: DataTransfer | null) => {
    const files = [...(dataTransfer?.files ?? [])];
    const file = files.find(({ type }) => type.startsWith("image/")) ?? files.at(0);
    if (file) {
      onPhoto(file);
    } else {
      onError(new Error("That is not a file. Drop or paste the image itself, not a link to it."));
    }
  };

  choosePhotoButton.addEventListener("click", () => fileInput.click());
  fileInput.addEventListener("change", () => {
    const file = fileInput.files?.item(0);
    fileInput.value = ""; // Choosing the same file again must fire another `change` event.
    if (file) {
      onPhoto(file);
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
    button.addEventListener("click", () => fetchSample(button).then(onPhoto, onError));
  }
}

async function fetchSample(button: HTMLButtonElement): Promise<File> {
  const [image] = button.getElementsByTagName("img");
  const response = await fetch(image.src);
  return new File([await response.blob()], button.value);
}

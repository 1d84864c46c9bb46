/** Downloads with progress, and with errors that name the file and the cause. */

export interface DownloadProgress {
  loadedBytes: number;
  totalBytes: number;
}

export interface RemoteFile {
  url: string;
  /** The decoded size, if it is known. `Content-Length` is the size after compression. */
  byteCount?: number;
}

/** Returns the content of each of `files`. Those that are already bytes are passed through. */
export function downloadFiles(
  files: (RemoteFile | Uint8Array)[],
  onProgress: (progress: DownloadProgress) => void,
): Promise<Uint8Array[]> {
  const progress = { loadedBytes: 0, totalBytes: 0 };

  async function downloadFile({ url, byteCount = 0 }: RemoteFile): Promise<Uint8Array> {
    progress.totalBytes += byteCount;
    const throwNetworkError = (cause: unknown): never => {
      throw new Error(`could not download ${url}: the connection failed`, { cause });
    };
    const response = await fetch(url).catch(throwNetworkError);
    if (!response.ok) {
      throw new Error(`could not download ${url}: HTTP status ${response.status}`);
    }
    progress.totalBytes += byteCount ? 0 : Number(response.headers.get("Content-Length"));
    const byteCounter = new TransformStream<Uint8Array, Uint8Array>({
      transform(chunk, controller) {
        progress.loadedBytes += chunk.length;
        onProgress({
          ...progress,
          totalBytes: Math.max(progress.loadedBytes, progress.totalBytes),
        });
        controller.enqueue(chunk);
      },
    });
    const body = new Response(response.body?.pipeThrough(byteCounter));
    return new Uint8Array(await body.arrayBuffer().catch(throwNetworkError));
  }

  return Promise.all(files.map((file) => (file instanceof Uint8Array ? file : downloadFile(file))));
}

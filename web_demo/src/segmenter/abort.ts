/** Cancellation with an `AbortSignal`. */

export interface AbortOptions {
  /** Aborting it rejects the call with its reason, and skips the remaining work. */
  signal?: AbortSignal | undefined;
}

/** Runs `task` unless `signal` is aborted, and rejects as soon as it is. */
export async function rejectOnAbort<T>(signal: AbortSignal | undefined, task: () => Promise<T>) {
  signal?.throwIfAborted();
  const abortion = Promise.withResolvers<never>();
  const onAbort = () => abortion.reject(signal?.reason);
  signal?.addEventListener("abort", onAbort);
  try {
    return await Promise.race([task(), abortion.promise]);
  } finally {
    signal?.removeEventListener("abort", onAbort);
  }
}

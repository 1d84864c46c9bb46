/** Uses the package from an app's own worker. */

import { Segmenter } from "lfsal";

self.onmessage = async ({ data: photo }) => {
  const result = await (await Segmenter.load()).segment(photo);
  self.postMessage(result.createCutout());
};

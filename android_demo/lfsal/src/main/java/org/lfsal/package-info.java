/**
 * Finds the subject of a photo or a camera frame, on the device. Start with {@link
 * org.lfsal.Segmenter}.
 */
package org.lfsal;

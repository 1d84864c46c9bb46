package org.lfsal;

import static android.media.MediaFormat.COLOR_RANGE_FULL;
import static android.media.MediaFormat.COLOR_RANGE_LIMITED;
import static android.media.MediaFormat.COLOR_STANDARD_BT2020;
import static android.media.MediaFormat.COLOR_STANDARD_BT601_PAL;
import static android.media.MediaFormat.COLOR_STANDARD_BT709;
import static org.junit.Assert.assertArrayEquals;
import static org.junit.Assert.assertEquals;

import android.graphics.Bitmap;
import android.graphics.Color;
import android.media.FakeImage;
import android.media.MediaFormat;
import java.util.Arrays;
import org.junit.Test;
import org.junit.runner.RunWith;
import org.lfsal.testing.ShadowModel;
import org.robolectric.RobolectricTestRunner;
import org.robolectric.annotation.Config;
import org.robolectric.annotation.GraphicsMode;

/** Tests the conversion of camera and decoder frames. */
@RunWith(RobolectricTestRunner.class)
@Config(sdk = 36, shadows = ShadowModel.class)
@GraphicsMode(GraphicsMode.Mode.NATIVE)
public class YuvConverterTest {
    private static final int[] COLORS = {
        Color.BLACK, Color.WHITE, Color.RED, Color.GREEN, Color.BLUE
    };

    // The samples of COLORS, as 0xYYUUVV.
    private static final int[] BT601_FULL = {0x008080, 0xFF8080, 0x4C55FF, 0x962C15, 0x1DFF6B};
    private static final int[] BT601_LIMITED = {0x108080, 0xEB8080, 0x515AF0, 0x913622, 0x29F06E};
    private static final int[] BT709_FULL = {0x008080, 0xFF8080, 0x3663FF, 0xB61E0C, 0x12FF74};
    private static final int[] BT709_LIMITED = {0x108080, 0xEB8080, 0x3F66F0, 0xAD2A1A, 0x20F076};
    private static final int[] BT2020_LIMITED = {0x108080, 0xEB8080, 0x4A61F0, 0xA42F19, 0x1DF077};

    @Test
    public void dataSpaceAndMediaFormatSelectStandardAndRange() {
        assertEncoding(BT601_FULL, COLOR_STANDARD_BT601_PAL, COLOR_RANGE_FULL);
        assertEncoding(BT601_LIMITED, COLOR_STANDARD_BT601_PAL, COLOR_RANGE_LIMITED);
        assertEncoding(BT709_FULL, COLOR_STANDARD_BT709, COLOR_RANGE_FULL);
        assertEncoding(BT709_LIMITED, COLOR_STANDARD_BT709, COLOR_RANGE_LIMITED);
        assertEncoding(BT2020_LIMITED, COLOR_STANDARD_BT2020, COLOR_RANGE_LIMITED);
    }

    @Test
    public void untaggedCameraFrameIsFullRangeAndUntaggedVideoIsLimitedRange() {
        FakeImage frame = createColorBars(BT601_FULL);
        assertColorBars(YuvConverter.fromDataSpace(frame), frame);
        assertColorBars(
                YuvConverter.fromMediaFormat(new MediaFormat()), createColorBars(BT601_LIMITED));
    }

    @Test
    public void rotationIsClockwiseForOddSizesAndBothPlaneLayouts() {
        int[][] expectedValues = {
            {1, 2, 3, 4, 5, 6}, {4, 1, 5, 2, 6, 3}, {6, 5, 4, 3, 2, 1}, {3, 6, 2, 5, 1, 4}
        };
        for (int chromaStride = 1; chromaStride <= 2; chromaStride++) {
            FakeImage frame =
                    new FakeImage(3, 2, chromaStride, (x, y) -> 3 * y + x + 1 << 16 | 0x8080);
            for (int index = 0; index < 4; index++) {
                Bitmap bitmap = YuvConverter.fromDataSpace(frame).convertFrame(frame, 90 * index);
                int[] expected = Arrays.stream(expectedValues[index])
                        .map(value -> Color.rgb(value, value, value))
                        .toArray();
                assertArrayEquals(expected, Bitmaps.takePixels(bitmap));
            }
        }
    }

    private static void assertEncoding(int[] samples, int standard, int range) {
        FakeImage frame = createColorBars(samples);
        MediaFormat format = new MediaFormat();
        format.setInteger(MediaFormat.KEY_COLOR_STANDARD, standard);
        format.setInteger(MediaFormat.KEY_COLOR_RANGE, range);
        assertColorBars(YuvConverter.fromMediaFormat(format), frame);

        int smpte170mTransfer = 3 << 22;
        frame.dataSpace = standard << 16 | smpte170mTransfer | range << 27;
        assertColorBars(YuvConverter.fromDataSpace(frame), frame);
    }

    private static FakeImage createColorBars(int[] samples) {
        return new FakeImage(2 * samples.length, 2, 1, (x, y) -> samples[x / 2]);
    }

    private static void assertColorBars(YuvConverter converter, FakeImage frame) {
        Bitmap bitmap = converter.convertFrame(frame, 0);
        for (int index = 0; index < COLORS.length; index++) {
            for (int shift = 0; shift < 32; shift += 8) {
                int actual = bitmap.getPixel(2 * index, 0) >> shift & 0xFF;
                assertEquals(COLORS[index] >> shift & 0xFF, actual, 2);
            }
        }
    }
}

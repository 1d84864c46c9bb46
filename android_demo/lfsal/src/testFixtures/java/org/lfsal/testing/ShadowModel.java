package org.lfsal.testing;

import java.nio.ByteBuffer;
import org.robolectric.annotation.Implementation;
import org.robolectric.annotation.Implements;
import org.tensorflow.lite.InterpreterApi;

/** Replaces the LiteRT interpreter under Robolectric, because its native code requires Android. */
@Implements(className = "org.lfsal.Model", isInAndroidSdk = false)
public class ShadowModel {
    /** The signature of {@code Model.createInterpreter}. */
    public interface Factory {
        InterpreterApi createInterpreter(ByteBuffer file, boolean useGpu, int threadCount);
    }

    /** Creates the interpreter of each model. A test sets it before it opens a segmenter. */
    public static volatile Factory factory;

    @Implementation
    protected InterpreterApi createInterpreter(ByteBuffer file, boolean useGpu, int threadCount) {
        return factory.createInterpreter(file, useGpu, threadCount);
    }
}

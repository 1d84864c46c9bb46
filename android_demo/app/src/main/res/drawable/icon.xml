<vector xmlns:android="http://schemas.android.com/apk/res/android"
    android:width="48dp" android:height="48dp" android:viewportWidth="48" android:viewportHeight="48">
    <path android:fillColor="#202124" android:pathData="M0 0h48v48H0z" />
    <path android:fillColor="#FF285A" android:pathData="M24 9a8 8 0 1 0 .01 0zM9 48V42a15 14 0 0 1 30 0V48z" />
</vector>

<merge xmlns:android="http://schemas.android.com/apk/res/android">
    <LinearLayout style="@style/Row" android:gravity="center_vertical" android:padding="8dp">
        <Spinner android:id="@+id/model" style="@style/Cell" />
        <Switch android:id="@+id/gpu" android:layout_width="wrap_content"
            android:layout_height="wrap_content" android:text="@string/gpu" />
    </LinearLayout>
</merge>

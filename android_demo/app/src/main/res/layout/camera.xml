<LinearLayout xmlns:android="http://schemas.android.com/apk/res/android"
    android:layout_width="match_parent"
    android:layout_height="match_parent"
    android:fitsSystemWindows="true"
    android:orientation="vertical"
    android:keepScreenOn="true">

    <FrameLayout style="@style/ImageArea">
        <TextureView android:id="@+id/preview"
            android:layout_width="match_parent" android:layout_height="match_parent" />
        <org.lfsal.demo.OverlayView android:id="@+id/mask_overlay"
            android:layout_width="match_parent" android:layout_height="match_parent" />
    </FrameLayout>

    <TextView android:id="@+id/status" style="@style/Status" />

    <LinearLayout style="@style/Row" android:gravity="center_vertical" android:padding="8dp">
        <Button android:id="@+id/switch_camera" style="@style/Cell" android:text="@string/switch_camera" />
        <Switch android:id="@+id/blur" android:layout_width="wrap_content" android:layout_height="48dp"
            android:layout_marginStart="16dp" android:text="@string/blur" />
    </LinearLayout>
</LinearLayout>

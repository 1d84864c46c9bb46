<LinearLayout xmlns:android="http://schemas.android.com/apk/res/android"
    android:layout_width="match_parent"
    android:layout_height="match_parent"
    android:fitsSystemWindows="true"
    android:orientation="horizontal">

    <ImageView android:id="@+id/result_image" style="@style/Cell"
        android:layout_height="match_parent"
        android:contentDescription="@string/result_description" />

    <LinearLayout android:layout_width="360dp" android:layout_height="match_parent"
        android:gravity="center_vertical" android:orientation="vertical">
        <include layout="@layout/model_controls" />
        <include layout="@layout/photo_controls" />
    </LinearLayout>
</LinearLayout>

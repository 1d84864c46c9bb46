<LinearLayout xmlns:android="http://schemas.android.com/apk/res/android"
    android:layout_width="match_parent"
    android:layout_height="match_parent"
    android:fitsSystemWindows="true"
    android:orientation="vertical">

    <include layout="@layout/model_controls" />
    <ImageView android:id="@+id/result_image" style="@style/ImageArea"
        android:contentDescription="@string/result_description" />
    <include layout="@layout/photo_controls" />
</LinearLayout>

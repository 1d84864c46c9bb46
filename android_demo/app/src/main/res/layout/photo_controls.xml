<merge xmlns:android="http://schemas.android.com/apk/res/android">
    <TextView android:id="@+id/status" style="@style/Status" android:text="@string/initial_status" />

    <RadioGroup android:id="@+id/output_mode" style="@style/Row" android:orientation="horizontal"
        android:checkedButton="@+id/overlay">
        <RadioButton android:id="@id/overlay" style="@style/Cell" android:text="@string/overlay" />
        <RadioButton android:id="@+id/mask" style="@style/Cell" android:text="@string/mask" />
        <RadioButton android:id="@+id/cutout" style="@style/Cell" android:text="@string/cutout" />
        <RadioButton android:id="@+id/blur" style="@style/Cell" android:text="@string/blur" />
    </RadioGroup>

    <LinearLayout style="@style/Row">
        <Button android:id="@+id/save" style="@style/Cell" android:enabled="false" android:text="@string/save_cutout" />
        <Button android:id="@+id/share" style="@style/Cell" android:enabled="false" android:text="@string/share_cutout" />
    </LinearLayout>

    <LinearLayout style="@style/Row">
        <Button android:id="@+id/pick_image" style="@style/Cell" android:text="@string/pick_image" />
        <Button android:id="@+id/camera" style="@style/Cell" android:text="@string/camera" />
        <Button android:id="@+id/benchmark" style="@style/Cell" android:text="@string/benchmark" />
    </LinearLayout>
</merge>

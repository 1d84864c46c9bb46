<?xml version="1.0" encoding="utf-8"?>
<manifest xmlns:android="http://schemas.android.com/apk/res/android">

    <uses-permission android:name="android.permission.CAMERA" />
    <uses-feature android:name="android.hardware.camera" android:required="false" />

    <application
        android:allowBackup="false"
        android:icon="@drawable/icon"
        android:label="@string/app_name"
        android:theme="@android:style/Theme.Material.NoActionBar">

        <activity android:name=".PhotoActivity" android:exported="true">
            <intent-filter>
                <action android:name="android.intent.action.MAIN" />
                <category android:name="android.intent.category.LAUNCHER" />
            </intent-filter>
            <intent-filter>
                <action android:name="android.intent.action.SEND" />
                <category android:name="android.intent.category.DEFAULT" />
                <data android:mimeType="image/*" />
            </intent-filter>
        </activity>

        <activity android:name=".CameraActivity" android:exported="false" />

        <!-- This activity loads any path in its "model" extra, so it requires the DUMP permission,
             which the adb shell has and ordinary apps do not. -->
        <activity
            android:name=".BenchmarkActivity"
            android:configChanges="orientation|screenLayout|screenSize|smallestScreenSize|uiMode"
            android:exported="true"
            android:permission="android.permission.DUMP" />

        <provider
            android:name=".CutoutProvider"
            android:authorities="org.lfsal.demo.cutouts"
            android:exported="false"
            android:grantUriPermissions="true" />
    </application>
</manifest>

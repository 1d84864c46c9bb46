<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
    <modelVersion>4.0.0</modelVersion>
    <groupId>org.lfsal</groupId>
    <artifactId>lfsal</artifactId>
    <version>@VERSION@</version>
    <packaging>aar</packaging>
    <description>Salient object detection for Android. The bundled models have their own license terms, in TERMS.md.</description>
    <dependencies>
        <dependency>
            <groupId>com.google.ai.edge.litert</groupId>
            <artifactId>litert</artifactId>
            <version>@LITERT_VERSION@</version>
            <scope>runtime</scope>
        </dependency>
        <dependency>
            <groupId>com.google.ai.edge.litert</groupId>
            <artifactId>litert-gpu</artifactId>
            <version>@LITERT_VERSION@</version>
            <scope>runtime</scope>
        </dependency>
        <dependency>
            <groupId>com.google.ai.edge.litert</groupId>
            <artifactId>litert-gpu-api</artifactId>
            <version>@LITERT_VERSION@</version>
            <scope>runtime</scope>
        </dependency>
    </dependencies>
</project>

<?xml version="1.0" encoding="UTF-8"?>
<configuration>
  <appender name="stderr" class="org.apache.rocketmq.logging.ch.qos.logback.core.ConsoleAppender">
    <target>System.err</target>
    <encoder>
      <pattern>%level %logger - %msg%n</pattern>
    </encoder>
  </appender>
  <root level="${driver.log:-off}">
    <appender-ref ref="stderr"/>
  </root>
</configuration>

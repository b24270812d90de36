<clickhouse>
    <listen_host>127.0.0.1</listen_host>
    <users_config>users.xml</users_config>
    <enable_system_unfreeze>true</enable_system_unfreeze>
    <query_log>
        <database>system</database>
        <table>query_log</table>
    </query_log>

    <!-- clickhouse-local makes this database an Overlay. The usual one is in data/metadata. -->
    <default_database>_local</default_database>

    <storage_configuration>
        <disks><cold><path from_env="COLD_DISK"/></cold></disks>
        <policies>
            <tiered><volumes><hot><disk>default</disk></hot><cold><disk>cold</disk></cold></volumes></tiered>
        </policies>
    </storage_configuration>

    <backups><allowed_path from_env="HOME"/></backups>

    <!-- chDB's pools have one or two threads. -->
    <background_pool_size>16</background_pool_size>
    <background_common_pool_size>8</background_common_pool_size>
    <background_schedule_pool_size>16</background_schedule_pool_size>
</clickhouse>

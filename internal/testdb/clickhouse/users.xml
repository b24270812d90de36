<clickhouse>
    <profiles>
        <!-- A stock server's values, where chDB's differ. -->
        <default>
            <mutations_sync>0</mutations_sync>
            <implicit_select>0</implicit_select>
            <allow_introspection_functions>0</allow_introspection_functions>
            <storage_file_read_method>pread</storage_file_read_method>
        </default>
    </profiles>
    <users>
        <default>
            <password></password>
            <networks><ip>127.0.0.1</ip></networks>
            <profile>default</profile>
            <default_database>default</default_database>
            <access_management>1</access_management>
        </default>
        <guarded>
            <password>s3cret</password>
            <networks><ip>127.0.0.1</ip></networks>
            <profile>default</profile>
            <default_database>default</default_database>
        </guarded>
        <limited>
            <password></password>
            <networks><ip>127.0.0.1</ip></networks>
            <profile>default</profile>
            <grants>
                <query>GRANT SELECT ON system.*</query>
                <query>GRANT SHOW, SELECT, ALTER FREEZE PARTITION ON part_seen.t</query>
                <query>GRANT SHOW, SELECT, ALTER FREEZE PARTITION ON all_seen.*</query>
                <query>GRANT SELECT, INSERT, ALTER, CREATE, DROP ON instep_backup_*.*</query>
                <query>GRANT TABLE ENGINE ON MergeTree</query>
            </grants>
        </limited>
    </users>
</clickhouse>

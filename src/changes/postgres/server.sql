-- The settings that reading the log depends on, as one JSON object. $1 and $2 are the slot's names.
SELECT json_build_object(
    'version', current_setting('server_version_num')::int,
    'is_standby', pg_is_in_recovery(),
    'wal_level', current_setting('wal_level'),
    'max_wal_senders', current_setting('max_wal_senders')::int,
    'max_slots', current_setting('max_replication_slots')::int,
    'other_slots', (SELECT count(*) FROM pg_replication_slots WHERE slot_name NOT IN ($1, $2)),
    'slot_is_foreign', EXISTS (
        SELECT FROM pg_replication_slots
        WHERE slot_name IN ($1, $2) AND (plugin, database) IS DISTINCT FROM ('pgoutput', current_database())),
    'keeps_unlimited_wal', current_setting('max_slot_wal_keep_size', true) IS NOT DISTINCT FROM '-1',
    'synchronous_standby_names', current_setting('synchronous_standby_names')
)::text

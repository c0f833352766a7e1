-- The ids of the open transactions that have written to the relations $1, whose oids have commas between them.
-- A transaction keeps a lock on each table that it has written to, and one on its own id.
WITH locks AS (SELECT * FROM pg_locks WHERE granted)
SELECT own.transactionid::text
FROM locks own JOIN locks written USING (virtualtransaction)
WHERE own.locktype = 'transactionid' AND own.mode = 'ExclusiveLock'
  AND written.relation = ANY (string_to_array($1, ',')::oid[]) AND written.mode <> 'AccessShareLock'
  AND written.database = (SELECT oid FROM pg_database WHERE datname = current_database())
UNION
-- Before 13.21, 14.18, 15.13, 16.9 and 17.5, a stream that passes such a transaction loses the table for good.
-- One may have ended since the stream's start, and NULL stands for it.
SELECT NULL FROM CAST(current_setting('server_version_num') AS int) version
WHERE version % 100 < (ARRAY[21, 18, 13, 9, 5])[version / 10000 - 12]

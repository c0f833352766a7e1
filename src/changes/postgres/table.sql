-- The table named $1, followed by its partitions and child tables, as a JSON array.
-- $2 is the publication, and $3 has the id of its entry for each schema that it publishes whole.
-- The view pg_publication_tables is avoided, because it waits for the locks of a migration.
WITH RECURSIVE tree AS (
    SELECT oid, 0 AS depth FROM pg_class WHERE oid = coalesce(to_regclass(quote_ident($1)), to_regclass($1))
    UNION
    SELECT inhrelid, depth + 1 FROM tree JOIN pg_inherits ON inhparent = tree.oid
)
SELECT coalesce(json_agg(json_build_object(
    'oid', c.oid::bigint,
    'name', format('%I.%I', n.nspname, c.relname),
    'kind', c.relkind,
    'is_logged', c.relpersistence = 'p',
    'is_published', entries.ids IS NOT NULL,
    'is_sent_as_parent', entries.as_parent IS TRUE,
    'is_filtered', entries.filtered IS TRUE,
    'published_columns', entries.columns,
    'identity', CASE WHEN c.relreplident <> 'f' THEN ARRAY(
        SELECT attname
        FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY (indkey[:indnkeyatts - 1])
        WHERE indrelid = c.oid AND indimmediate
          AND CASE c.relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END
        ORDER BY attnum) END,
    'has_primary_key', EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary AND indimmediate),
    -- An UPDATE or DELETE fails if a publication leaves out a column of the replica identity. A column list in any
    -- publication counts as that under REPLICA IDENTITY FULL, and since PostgreSQL 18 so does a generated column.
    'has_column_list', EXISTS (
        SELECT FROM pg_publication_rel r
        WHERE prrelid = ANY (c.oid || ARRAY(SELECT pg_partition_ancestors(c.oid)::oid))
          AND to_jsonb(r) ->> 'prattrs' IS NOT NULL),
    'unfit_for_identity', ARRAY(
        SELECT attname FROM pg_attribute
        WHERE attrelid = c.oid AND attgenerated <> '' AND NOT attisdropped
          AND current_setting('server_version_num')::int >= 180000
        ORDER BY attnum),
    'columns', ARRAY(
        SELECT json_build_object(
            'name', attname,
            'is_generated', attgenerated <> '',
            'is_windows_1252', current_setting('server_encoding') = 'WIN1252',
            'spelling', CASE
                WHEN base.typname = 'citext' OR NOT collisdeterministic THEN 'any_case'
                WHEN base.typname = 'bpchar' THEN 'padded'
                WHEN base.typcategory IN ('S', 'E') THEN 'plain'
                WHEN base.typname IN ('int2', 'int4', 'int8', 'numeric', 'uuid', 'date') THEN 'plain'
                ELSE 'ambiguous' END)
        FROM pg_attribute
        JOIN pg_type t ON t.oid = atttypid
        JOIN pg_type base ON base.oid = coalesce(nullif(t.typbasetype, 0), t.oid)
        LEFT JOIN pg_collation ON pg_collation.oid = attcollation
        WHERE depth = 0 AND attrelid = c.oid AND attnum > 0 AND NOT attisdropped
        ORDER BY attnum),
    -- Altering a column writes its row in the catalog anew, and rejoining the publication makes a new entry.
    -- The TRUNCATE of a partition that is sent as its parent is left out of the log, but gives it a new file.
    'version', concat_ws(' ', c.oid, c.relpersistence, entries.ids, CASE WHEN entries.as_parent THEN c.relfilenode END,
        (SELECT string_agg(xmin::text, ',' ORDER BY attnum) FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0))
) ORDER BY depth, c.oid), '[]')::text
FROM tree
JOIN pg_class c USING (oid)
JOIN pg_namespace n ON n.oid = c.relnamespace
-- The publication's entries that cover the relation, directly or through a table of which it is a partition.
CROSS JOIN LATERAL (
    SELECT string_agg(id, ',' ORDER BY id) AS ids,
           bool_or(p.pubviaroot AND covered.oid <> c.oid) AS as_parent,
           -- Row filters and column lists came with PostgreSQL 15. Before that, these fields are missing.
           bool_or(to_jsonb(r) ->> 'prqual' IS NOT NULL) AS filtered,
           min((SELECT array_agg(attname::text) FROM pg_attribute
                WHERE attrelid = r.prrelid AND to_jsonb(r) -> 'prattrs' @> to_jsonb(attnum))) AS columns
    FROM pg_publication p
    JOIN pg_class covered ON covered.oid = ANY (c.oid || ARRAY(SELECT pg_partition_ancestors(c.oid)::oid))
    LEFT JOIN pg_publication_rel r ON r.prpubid = p.oid AND r.prrelid = covered.oid
    CROSS JOIN coalesce(r.oid::text, $3::jsonb ->> covered.relnamespace::text, CASE WHEN p.puballtables THEN 'all' END) id
    WHERE p.pubname = $2 AND id IS NOT NULL
) entries

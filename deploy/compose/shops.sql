CREATE TABLE shop (id bigint PRIMARY KEY, name text NOT NULL, sold integer NOT NULL);

INSERT INTO shop SELECT id, 'Shop ' || id, 100000 / id FROM generate_series(1, 10000) AS id;

CREATE PUBLICATION herdgate FOR TABLE shop;

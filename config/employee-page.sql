-- The table behind employee-page.toml, for PostgreSQL:  psql staff -f employee-page.sql
CREATE TABLE employee (
    id          bigint PRIMARY KEY,
    name        text NOT NULL,
    update_time timestamp NOT NULL
);

INSERT INTO employee VALUES
    (1, '张三', '2024-03-01 09:00'),
    (2, '张小明', '2024-03-02 09:00'),
    (3, '李四', '2024-03-03 09:00'),
    (4, 'test_account', '2024-03-04 09:00'),
    (5, 'Administrator', '2024-03-05 09:00');

-- Lets the proxy see the table's changes.
CREATE PUBLICATION herdgate FOR TABLE employee;

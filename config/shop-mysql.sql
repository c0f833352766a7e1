-- The table behind shop-mysql.toml and envelope.toml, for MySQL or MariaDB:  mysql hmdp < shop-mysql.sql
SET NAMES utf8mb4;

CREATE TABLE tb_shop (
    id          BIGINT UNSIGNED NOT NULL AUTO_INCREMENT PRIMARY KEY,
    name        VARCHAR(128) NOT NULL,
    type_id     BIGINT UNSIGNED NOT NULL,
    area        VARCHAR(128),
    avg_price   DECIMAL(10, 2),
    sold        INT(10) UNSIGNED ZEROFILL NOT NULL,
    create_time DATETIME NOT NULL
) CHARACTER SET utf8mb4;

INSERT INTO tb_shop VALUES
    (1, '山间茶馆', 1, '西湖', 80.50, 4215, '2021-12-22 18:10:39'),
    (2, 'Noodle Bar 🍜', 1, NULL, 35.00, 2160, '2021-12-22 19:00:13'),
    (3, 'Corner Books', 2, 'Old Town', NULL, 87, '2022-01-11 09:30:00');

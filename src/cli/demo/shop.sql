CREATE TABLE shop (id INTEGER PRIMARY KEY, name TEXT NOT NULL, area TEXT, sold INTEGER NOT NULL);

INSERT INTO shop VALUES
    (1, 'Hilltop Tea House', 'West Lake', 4215),
    (2, 'Noodle Bar', 'Riverside', 2160),
    (3, 'Corner Books', 'Old Town', 87);

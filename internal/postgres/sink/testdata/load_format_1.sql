CREATE SCHEMA instep_copy_shop_reporting_6ee343d7;
CREATE TABLE instep_copy_shop_reporting_6ee343d7.changes_1_1 (
    major bigint,
    minor bigint,
    deleted boolean,
    c1 integer,
    c2 text
);
CREATE TABLE instep_copy_shop_reporting_6ee343d7.generations (
    id text NOT NULL,
    relation regclass NOT NULL,
    layout json NOT NULL
);
CREATE TABLE instep_copy_shop_reporting_6ee343d7.instep_6ee343d7_1_1 (
    id integer NOT NULL,
    a text
);
CREATE TABLE instep_copy_shop_reporting_6ee343d7.records (
    key text NOT NULL,
    value text NOT NULL
);
CREATE TABLE instep_copy_shop_reporting_6ee343d7.requests (
    key text NOT NULL,
    value text NOT NULL
);
CREATE TABLE instep_copy_shop_reporting_6ee343d7.writer (
    format integer NOT NULL,
    epoch bigint NOT NULL
);
INSERT INTO instep_copy_shop_reporting_6ee343d7.changes_1_1 VALUES (-9223372036854775805, -9223372036854775808, true, 2, NULL);
INSERT INTO instep_copy_shop_reporting_6ee343d7.changes_1_1 VALUES (-9223372036854775804, -9223372036854775808, false, 3, 'changed');
INSERT INTO instep_copy_shop_reporting_6ee343d7.changes_1_1 VALUES (-9223372036854775803, -9223372036854775808, false, 4, 'changed');
INSERT INTO instep_copy_shop_reporting_6ee343d7.generations VALUES ('1_1', 'instep_copy_shop_reporting_6ee343d7.instep_6ee343d7_1_1', '{"table":{"id":"t","name":{"schema":"shop","table":"t"},"columns":[{"id":1,"name":"id","type":{"kind":"int","size":32},"not_null":true,"native":"","form":""},{"id":2,"name":"a","type":{"kind":"text"},"native":"","form":""}],"key":[1],"last_id":0},"types":{"1":"integer","2":"text"},"at":{"schema":"instep_copy_shop_reporting_6ee343d7","table":"instep_6ee343d7_1_1"},"hidden":true}');
INSERT INTO instep_copy_shop_reporting_6ee343d7.instep_6ee343d7_1_1 VALUES (1, 'loaded');
INSERT INTO instep_copy_shop_reporting_6ee343d7.instep_6ee343d7_1_1 VALUES (2, 'loaded');
INSERT INTO instep_copy_shop_reporting_6ee343d7.records VALUES ('kept', 'yes');
INSERT INTO instep_copy_shop_reporting_6ee343d7.writer VALUES (1, 1);
ALTER TABLE ONLY instep_copy_shop_reporting_6ee343d7.generations
    ADD CONSTRAINT generations_pkey PRIMARY KEY (id);
ALTER TABLE ONLY instep_copy_shop_reporting_6ee343d7.instep_6ee343d7_1_1
    ADD CONSTRAINT instep_6ee343d7_1_1_pkey PRIMARY KEY (id);
ALTER TABLE ONLY instep_copy_shop_reporting_6ee343d7.records
    ADD CONSTRAINT records_pkey PRIMARY KEY (key);
ALTER TABLE ONLY instep_copy_shop_reporting_6ee343d7.requests
    ADD CONSTRAINT requests_pkey PRIMARY KEY (key);
ALTER TABLE ONLY instep_copy_shop_reporting_6ee343d7.writer
    ADD CONSTRAINT writer_pkey PRIMARY KEY (format);

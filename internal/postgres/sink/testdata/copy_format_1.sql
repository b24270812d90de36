CREATE SCHEMA instep_copy_shop_reporting_6ee343d7;
CREATE TABLE instep_copy_shop_reporting_6ee343d7.generations (
    id text NOT NULL,
    relation regclass NOT NULL,
    layout json NOT NULL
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
CREATE TABLE public.bag (
    n integer
);
ALTER TABLE ONLY public.bag REPLICA IDENTITY FULL;
CREATE TABLE public.t (
    id integer NOT NULL,
    name text NOT NULL,
    n integer,
    note text DEFAULT 'new'::text
);
INSERT INTO instep_copy_shop_reporting_6ee343d7.generations VALUES ('1_2', 'public.bag', '{"table":{"id":"16393","name":{"schema":"public","table":"bag"},"columns":[{"id":1,"name":"n","type":{"kind":"int","size":32},"native":"integer","form":"23 -1 0"}],"last_id":1},"types":{"1":"integer"},"at":{"schema":"public","table":"bag"}}');
INSERT INTO instep_copy_shop_reporting_6ee343d7.generations VALUES ('1_1', 'public.t', '{"table":{"id":"16386","name":{"schema":"public","table":"t"},"columns":[{"id":1,"name":"id","type":{"kind":"int","size":32},"not_null":true,"native":"integer","form":"23 -1 0"},{"id":2,"name":"name","type":{"kind":"text"},"not_null":true,"native":"text","form":"25 -1 0"},{"id":4,"name":"n","type":{"kind":"int","size":32},"native":"integer","form":"23 -1 0"}],"key":[1],"last_id":4},"types":{"1":"integer","2":"text","4":"integer"},"at":{"schema":"public","table":"t"}}');
INSERT INTO instep_copy_shop_reporting_6ee343d7.records VALUES ('table:16386', '{"source":{"table":{"id":"16386","name":{"schema":"public","table":"t"},"columns":[{"id":1,"name":"id","type":{"kind":"int","size":32},"not_null":true,"native":"integer","form":"23 -1 0"},{"id":2,"name":"name","type":{"kind":"text"},"not_null":true,"native":"text","form":"25 -1 0"},{"id":3,"name":"hidden","type":{"kind":"text"},"native":"text","form":"25 -1 0"},{"id":4,"name":"n","type":{"kind":"int","size":32},"native":"integer","form":"23 -1 0"}],"key":[1],"last_id":4},"note":{"oid":16386,"schema":"public","name":"t","last_column":4,"key":[1],"leaves":[{"oid":16386,"file":16386,"identity":["id"]}],"columns":[{"id":1,"name":"id","not_null":true,"type":23,"modifier":-1,"native":"integer","xmin":"726","base":23,"base_modifier":-1,"delimiter":","},{"id":2,"name":"name","not_null":true,"type":25,"modifier":-1,"native":"text","xmin":"726","base":25,"base_modifier":-1,"delimiter":","},{"id":3,"name":"hidden","type":25,"modifier":-1,"native":"text","xmin":"752","base":25,"base_modifier":-1,"delimiter":","},{"id":4,"name":"n","type":23,"modifier":-1,"native":"integer","xmin":"752","has_missing":true,"base":23,"base_modifier":-1,"delimiter":","}],"publications":[{"name":"instep_shop_reporting_02d23510","entry":16442,"xmin":"730","listed":true,"all_operations":true}],"watch":"16438.729 16439.729 16440.729","xid":752}},"excluded":{"3":"public.t.secret"},"copied":{"id":"16386","name":{"schema":"public","table":"t"},"columns":[{"id":1,"name":"id","type":{"kind":"int","size":32},"not_null":true,"native":"integer","form":"23 -1 0"},{"id":2,"name":"name","type":{"kind":"text"},"not_null":true,"native":"text","form":"25 -1 0"},{"id":4,"name":"n","type":{"kind":"int","size":32},"native":"integer","form":"23 -1 0"}],"key":[1],"last_id":4},"phase":"streaming","live":{"id":"1_1","born":{"schema":"public","table":"t"},"table":{"id":"16386","name":{"schema":"public","table":"t"},"columns":[{"id":1,"name":"id","type":{"kind":"int","size":32},"not_null":true,"native":"integer","form":"23 -1 0"},{"id":2,"name":"name","type":{"kind":"text"},"not_null":true,"native":"text","form":"25 -1 0"},{"id":4,"name":"n","type":{"kind":"int","size":32},"native":"integer","form":"23 -1 0"}],"key":[1],"last_id":4},"excluded":[3]},"shown":{"id":"1_1","born":{"schema":"public","table":"t"},"table":{"id":"16386","name":{"schema":"public","table":"t"},"columns":[{"id":1,"name":"id","type":{"kind":"int","size":32},"not_null":true,"native":"integer","form":"23 -1 0"},{"id":2,"name":"name","type":{"kind":"text"},"not_null":true,"native":"text","form":"25 -1 0"},{"id":4,"name":"n","type":{"kind":"int","size":32},"native":"integer","form":"23 -1 0"}],"key":[1],"last_id":4},"excluded":[3]}}');
INSERT INTO instep_copy_shop_reporting_6ee343d7.records VALUES ('checkpoint', '{"format":1,"position":{"order":22263264,"text":"0/153B5E0","time":"2026-12-26T04:25:56.598082Z","note":{"system":"7723464260093840849","timeline":1,"database":16384,"publications":[16441],"last":{"lsn":22263216,"micros":1798259156598082,"xid":756}}}}');
INSERT INTO instep_copy_shop_reporting_6ee343d7.records VALUES ('table:16393', '{"source":{"table":{"id":"16393","name":{"schema":"public","table":"bag"},"columns":[{"id":1,"name":"n","type":{"kind":"int","size":32},"native":"integer","form":"23 -1 0"}],"last_id":1},"note":{"oid":16393,"schema":"public","name":"bag","last_column":1,"leaves":[{"oid":16393,"file":16393}],"columns":[{"id":1,"name":"n","type":23,"modifier":-1,"native":"integer","xmin":"726","base":23,"base_modifier":-1,"delimiter":","}],"publications":[{"name":"instep_shop_reporting_02d23510","entry":16443,"xmin":"730","listed":true,"all_operations":true}],"watch":"16438.729 16439.729 16440.729","xid":734}},"copied":{"id":"16393","name":{"schema":"public","table":"bag"},"columns":[{"id":1,"name":"n","type":{"kind":"int","size":32},"native":"integer","form":"23 -1 0"}],"last_id":1},"phase":"streaming","live":{"id":"1_2","born":{"schema":"public","table":"bag"},"table":{"id":"16393","name":{"schema":"public","table":"bag"},"columns":[{"id":1,"name":"n","type":{"kind":"int","size":32},"native":"integer","form":"23 -1 0"}],"last_id":1}},"shown":{"id":"1_2","born":{"schema":"public","table":"bag"},"table":{"id":"16393","name":{"schema":"public","table":"bag"},"columns":[{"id":1,"name":"n","type":{"kind":"int","size":32},"native":"integer","form":"23 -1 0"}],"last_id":1}}}');
INSERT INTO instep_copy_shop_reporting_6ee343d7.writer VALUES (1, 2);
INSERT INTO public.bag VALUES (1);
INSERT INTO public.bag VALUES (1);
INSERT INTO public.t VALUES (2, 'two', 5, 'new');
INSERT INTO public.t VALUES (1, 'one', 5, 'mine');
ALTER TABLE ONLY instep_copy_shop_reporting_6ee343d7.generations
    ADD CONSTRAINT generations_pkey PRIMARY KEY (id);
ALTER TABLE ONLY instep_copy_shop_reporting_6ee343d7.records
    ADD CONSTRAINT records_pkey PRIMARY KEY (key);
ALTER TABLE ONLY instep_copy_shop_reporting_6ee343d7.requests
    ADD CONSTRAINT requests_pkey PRIMARY KEY (key);
ALTER TABLE ONLY instep_copy_shop_reporting_6ee343d7.writer
    ADD CONSTRAINT writer_pkey PRIMARY KEY (format);
ALTER TABLE ONLY public.t
    ADD CONSTRAINT t_pkey PRIMARY KEY (id);

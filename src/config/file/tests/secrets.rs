//! No message echoes a secret.

use super::*;

#[test]
fn a_faulty_line_is_quoted_without_its_secret() {
    for (text, shown) in [
        ("[redis]\npassword = hunter2", "password = ***"),
        ("[redis]\npassword = \"hunter2", "password = ***"),
        ("[redis]\npassword = “hunter2”", "password = ***"),
        ("[redis]\npassword: hunter2", "password: ***"),
        ("[redis]\npassword hunter2", "password ***"),
        ("[redis]\npasword = 'hunter2'", "pasword = ***"),
        ("[redis]\n'pass word' = 'hunter2'", "'pass word'***"),
        ("[redis]\npassword = ['hunter2']", "password = ***"),
        ("[redis]\npassword = 'hunter2${'", "password = ***"),
        ("[redis]\npassword = 'a'\npassword = 'hunter2'", "password = ***"),
        ("[redis]\npassword = \"\"\"\nhunter2\\q\n\"\"\"", "3 | ***"),
        ("[redis]\nusername = 'u', password = 'hunter2'", "username = ***"),
        ("origins.o = {\nurl = 'http://h',\ntimeout = 0, headers = { A = 'hunter2' } }", "timeout = 0***"),
        ("[redis]\nhunter2==", "2 | ***"),
        ("[redis]\rlease_ttl = 1\rpassword = 'hunter2'", "carriage return"),
        ("[redis]\nlease_ttl = 0 # password hunter2", "lease_ttl = 0\n"),
        ("[redis]\nlease_ttl = '${SECRET}'", "'${SECRET}'"),
        ("[redis]\nurl = 'redis://u:hunter2@h:x'", "'redis://***@h:x'"),
        ("[redis]\nurl = 'redis://u:a/#@hunter2@h'", "'redis://***@h'"),
        ("[redis]\nurl = 'u:hunter2@h:x'", "***@h:x'"),
        ("[redis]\nurl = 'redis://h?password=hunter2&db=x'", "'redis://h?***"),
        ("[redis]\nurl = 'redis://h:x/${SECRET}'", "${SECRET}"),
        ("[redis]\nurl = [\n  'redis://:hunter2@h:x',\n]", "'redis://***@h:x'"),
        ("[redis]\nurl = [\n  'redis://:hunter2@h' 'b',\n]", "3 |"),
        ("redis = { password = 'hunter2', lease_ttl = 'soon' }", "redis = ***'soon'***"),
        ("redis = 'redis://:hunter2@h'", "redis = ***"),
        ("listen = 'redis://:hunter2@h'", "'redis://***@h'"),
        ("[origins]\ndb = 'mysql://u:hunter2@h'", "'mysql://***@h'"),
        ("[redis]\ndb = { password = 'hunter2' }", "db = ***"),
        ("[redis]\nlease_ttl = { a = 1, password = 'hunter2' }", "lease_ttl = ***"),
        ("[log]\nlevel = '${SECRET}'", "'${SECRET}'"),
        ("[origins.o]\nurl = 'mysql://h'\nchanges = 'hunter2'", "changes = ***"),
        (
            "[origins.o]\nurl = 'mysql://h'\nchanges = { password = 'hunter2', slot = '-' }",
            "changes = ***'-'***",
        ),
        ("[origins.o]\nurl = 'mysql://h'\nchanges.url = 'http://u:hunter2@h'", "'http://***@h'"),
        ("[origins.o]\nurl = 'http://h'\nheaders = { 'A: hunter2' = [] }", "headers = ***"),
        ("[origins.o]\nurl = 'host=db password=hunter2'", "'host=***"),
        ("[origins.o]\nurl = 'http://h'\nproxy = 'ftp://u:hunter2@h'", "'ftp://***@h'"),
        ("[origins.o]\nurl = 'http://h'\nheaders = { A = 'hunter2', a = 'hunter2' }", "headers = ***"),
        ("[origins.o]\nurl = 'http://h'\nheaders = { 'A: hunter2' = '' }", "headers = ***"),
        ("[origins.o]\nurl = 'http://h'\nheaders = ['A: hunter2']", "headers = ***"),
        ("[origins.o]\nurl = 'http://h'\nheaders.name = \"hunter2\\n1\"", "headers.name = ***"),
        ("[origins.o]\nurl = 'http://h'\n[origins.o.headers]\norigin = hunter2", "origin = ***"),
        ("[origins.o]\nurl = 'http://h'\nAuthorization: Bearer hunter2", "Authorization: ***"),
    ] {
        let error = error(text);
        assert!(!error.contains("hunter2") && error.contains(shown), "{text}\nshould show {shown}\n{error}");
    }
}

#[test]
fn the_model_prints_no_secret() {
    let text = "redis.password = 'hunter2'\n[origins.o]\nurl = 'http://u:hunter2@h'\nproxy = 'http://u:hunter2@p'\nheaders.A = 'hunter2'\n[origins.p]\nurl = 'mysql://h?password=hunter2'\nchanges.password = 'hunter2'";
    assert!(!format!("{:?}", config(text)).contains("hunter2"));
}

//! No message echoes a secret.

use super::*;

#[test]
fn no_error_repeats_a_secret() {
    for text in [
        "[redis]\npassword = hunter2",
        "[redis]\npassword = \"hunter2",
        "[redis]\npassword = “hunter2”",
        "[redis]\npassword: hunter2",
        "[redis]\npassword hunter2",
        "[redis]\npasword = 'hunter2'",
        "[redis]\n'pass word' = 'hunter2'",
        "[redis]\npassword = ['hunter2']",
        "[redis]\npassword = 'hunter2${'",
        "[redis]\npassword = 'a'\npassword = 'hunter2'",
        "[redis]\npassword = \"\"\"\nhunter2\\q\n\"\"\"",
        "[redis]\nusername = 'u', password = 'hunter2'",
        "origins.o = {\nurl = 'http://h',\ntimeout = 0, headers = { A = 'hunter2' } }",
        "[redis]\nhunter2==",
        "[redis]\rlease_ttl = 1\rpassword = 'hunter2'",
        "[redis]\nlease_ttl = 0 # password hunter2",
        "[redis]\nlease_ttl = '${SECRET}'",
        "[redis]\nurl = 'redis://u:hunter2@h:x'",
        "[redis]\nurl = 'redis://u:a/#@hunter2@h'",
        "[redis]\nurl = 'u:hunter2@h:x'",
        "[redis]\nurl = 'redis://h?password=hunter2&db=x'",
        "[redis]\nurl = 'redis://h:x/${SECRET}'",
        "[redis]\nurl = [\n  'redis://:hunter2@h:x',\n]",
        "[redis]\nurl = [\n  'redis://:hunter2@h' 'b',\n]",
        "redis = { password = 'hunter2', lease_ttl = 'soon' }",
        "redis = 'redis://:hunter2@h'",
        "listen = 'redis://:hunter2@h'",
        "[origins]\ndb = 'mysql://u:hunter2@h'",
        "[redis]\ndb = { password = 'hunter2' }",
        "[redis]\nlease_ttl = { a = 1, password = 'hunter2' }",
        "[log]\nlevel = '${SECRET}'",
        "[origins.o]\nurl = 'mysql://h'\nchanges = 'hunter2'",
        "[origins.o]\nurl = 'mysql://h'\nchanges = { password = 'hunter2', slot = '-' }",
        "[origins.o]\nurl = 'mysql://h'\nchanges.url = 'http://u:hunter2@h'",
        "[origins.o]\nurl = 'http://h'\nheaders = { 'A: hunter2' = [] }",
        "[origins.o]\nurl = 'host=db password=hunter2'",
        "[origins.o]\nurl = 'http://h'\nproxy = 'ftp://u:hunter2@h'",
        "[origins.o]\nurl = 'http://h'\nheaders = { A = 'hunter2', a = 'hunter2' }",
        "[origins.o]\nurl = 'http://h'\nheaders = { 'A: hunter2' = '' }",
        "[origins.o]\nurl = 'http://h'\nheaders = ['A: hunter2']",
        "[origins.o]\nurl = 'http://h'\nheaders.name = \"hunter2\\n1\"",
        "[origins.o]\nurl = 'http://h'\n[origins.o.headers]\norigin = hunter2",
        "[origins.o]\nurl = 'http://h'\nAuthorization: Bearer hunter2",
    ] {
        let error = error(text);
        assert!(!error.contains("hunter2"), "{text}\n{error}");
    }
}

#[test]
fn the_model_prints_no_secret() {
    let text = "redis.password = 'hunter2'\n[origins.o]\nurl = 'http://u:hunter2@h'\nproxy = 'http://u:hunter2@p'\nheaders.A = 'hunter2'\n[origins.p]\nurl = 'mysql://h?password=hunter2'\nchanges.password = 'hunter2'";
    assert!(!format!("{:?}", config(text)).contains("hunter2"));
}

//! Each script is run on Redis itself and through the proxy: in both protocols, pipelined and not, alone and in a
//! crowd. A command that some version of Redis lacks gets the same error both ways.

use super::*;

/// Commands are parted by `;`. One that gives another number of replies than one starts with it, as in `2* …`.
fn transcript(mut client: Client, script: &str, pipelined: bool) -> Reply {
    let steps = script.split(';').map(str::trim).map(|step| match step.split_once("* ") {
        Some((count, command)) if count.len() == 1 => (count.parse().unwrap(), command),
        _ => (1, step),
    });
    let mut replies = Vec::new();
    if pipelined {
        client.send_all(steps.map(|step| step.1).chain(["QUIT"]));
    } else {
        for (count, command) in steps {
            client.send(command);
            replies.extend(client.read_many(count));
        }
        client.send("QUIT");
    }
    replies.push(client.read_to_end());
    anonymous(Reply(replies.into_iter().flat_map(|reply| reply.0).collect()))
}

#[track_caller]
fn same(scripts: &[&str]) {
    same_in(&[2, 3], scripts);
}

#[track_caller]
fn same_in(protocols: &[u8], scripts: &[&str]) {
    // The origin has nothing, so a missing `item:` key is nil both ways.
    let stack = Stack::start("");
    let redis = &stack.redis;
    redis.client().ok("ACL SETUSER ann on >secret ~ann:* &* +@all");
    for crowded in [false, true] {
        let speakers = |protocol| Crowd::of([(); 2].map(|()| stack.proxy.client().speaking(protocol)));
        let crowds = crowded.then(|| [2, 3].map(speakers));
        for (script, &protocol) in scripts.iter().flat_map(|it| protocols.iter().map(move |p| (it, p))) {
            for pipelined in [false, true] {
                let run = |client, pipelined| {
                    redis.client().pipeline(["FLUSHALL", "SCRIPT FLUSH"]);
                    transcript(client, script, pipelined)
                };
                // In a pipeline, Redis 8 would drop the reply to a failed login.
                let expected = run(redis.client().speaking(protocol), pipelined && !script.contains("wrong"));
                let mut client = stack.proxy.client().speaking(protocol);
                if let Some(crowds) = &crowds {
                    client = crowds[usize::from(protocol) - 2].admit(redis, client);
                }
                let mode = format!("RESP{protocol}, pipelined: {pipelined}, crowded: {crowded}");
                assert_eq!(run(client, pipelined), expected, "{mode}\n{script}");
            }
        }
    }
}

#[test]
fn data_of_every_type() {
    same(&[
        "SET k v; GET k; GET none; MGET k none k; APPEND k 中文; STRLEN k; INCR k; INCRBYFLOAT f 1.10; TTL k; DEL k f",
        "HSET h a 1 b 2; HGETALL h; HGET h z; SADD s 1 2; SMEMBERS s; ZADD z 1.5 a inf b; ZRANGE z 0 -1 WITHSCORES;
         ZSCORE z b; RPUSH l a b; LRANGE l 0 -1; LPOP none 2; SORT l ALPHA STORE sorted; GET l; TYPE sorted",
        "XADD x 1-1 a b; XGROUP CREATE x g 0; XREADGROUP GROUP g c STREAMS x >; XREAD STREAMS x 9; XINFO GROUPS x;
         GEOADD g 13.36 38.11 p; GEOPOS g p q; PFADD p a; BITFIELD b SET u8 0 255; OBJECT ENCODING b",
        "PING; PING hi; ECHO hi; NOSUCH a b; GET; GET a b; MGET; SET k; CLIENT; CLIENT NOSUCH; gEt k; SELECT 99; DBSIZE",
    ]);
}

#[test]
fn keys_that_match_a_rule() {
    same(&[
        "GET item:1; SET item:1 v; GET item:1; MGET a item:1 item:2 item:1; DEL item:1; GET item:1; GET item:1 x",
        "RPUSH item:1 a; GET item:1; MGET item:1 item:2; SET item:2 v; RENAME item:2 item:3; MGET item:2 item:3",
    ]);
}

#[test]
fn scripts() {
    same(&[
        "EVAL return(redis.call('SET',KEYS[1],ARGV[1])) 1 k v; EVAL return{1,{2,'x'},false,{err='E'}} 0; EVAL ( 0;
         EVALSHA ffffffffffffffffffffffffffffffffffffffff 0; SCRIPT LOAD return(1); EVAL return(1) 9 k;
         EVAL return{double=1.5} 0; EVAL return{map={a=1}} 0; EVAL return{big_number='123'} 0;
         EVAL return(redis.call('SELECT',2)) 0; GET k; EVAL return{'message','a','b'} 0; EVAL return{ok='1.2'} 0",
    ]);
}

#[test]
fn transactions() {
    same(&[
        "MULTI; SET k 1; INCR k; LPOP k; GET item:1; EXEC; GET k; MULTI; EXEC; MULTI; SET k 5; DISCARD; GET k",
        "EXEC; DISCARD; MULTI; MULTI; EXEC; MULTI; WATCH k; EXEC; MULTI; NOSUCH; SET k 1; EXEC; GET k; MULTI x; GET k",
        "WATCH k; SET k 1; MULTI; SET k 2; EXEC; GET k; WATCH k; UNWATCH; SET k 3; MULTI; BLPOP l 0; EXEC",
        "MULTI; SET k 1; EXEC x; GET k; EXEC; MULTI; SET k 2; DISCARD x; GET k; EXEC; GET k",
    ]);
}

#[test]
fn changes_of_state() {
    same(&[
        "SET k 0; SELECT 1; GET k; SET k 1; SELECT x; GET k; SELECT 0; GET k; SWAPDB 0 1; GET k; MOVE k 2; GET k",
        "HELLO 3; GET k; HELLO 4; GET k; HELLO 2; GET k; HELLO; HELLO 3 SETNAME me; CLIENT GETNAME; GET k",
        "AUTH ann wrong; SET k 1; AUTH ann secret; GET k; SET ann:k 1; ACL WHOAMI; AUTH default x; GET k",
        "HELLO 3 AUTH ann secret; GET k; GET ann:k; HELLO 2 AUTH ann wrong; GET ann:k; GET k",
        "SET k 0; SELECT 3; HELLO 3 AUTH ann secret SETNAME me; MULTI; RESET; GET k; GET none; CLIENT GETNAME; EXEC",
    ]);
}

#[test]
fn changes_of_state_inside_a_transaction() {
    same(&[
        "SET k 0; MULTI; SELECT 1; SET k 1; EXEC; GET k; MULTI; SELECT 0; DISCARD; GET k; MULTI; SELECT 99; EXEC; GET k",
        "SET k 0; MULTI; SELECT 1; NOSUCH; EXEC; GET k; WATCH k; SET k 2; MULTI; SELECT 1; EXEC; GET k",
        "MULTI; GET k; HELLO 3; GET k; EXEC; GET k; MULTI; AUTH ann secret; EXEC; GET k; GET ann:k",
    ]);
    same_in(&[2], &["MULTI; SET k 1; SUBSCRIBE a; EXEC; PING; UNSUBSCRIBE; GET k"]);
}

#[test]
fn subscriptions() {
    same(&[
        "2* SUBSCRIBE a b; GET k; PING; PSUBSCRIBE p*; UNSUBSCRIBE a; UNSUBSCRIBE; GET k; PUNSUBSCRIBE; GET k",
        "UNSUBSCRIBE; SUBSCRIBE; 2* SUBSCRIBE a a; 2* UNSUBSCRIBE x y; GET item:1; RESET; GET k; PUNSUBSCRIBE; GET k",
        "SSUBSCRIBE s; GET k; SUNSUBSCRIBE; GET k; 3* SUBSCRIBE a b c; SELECT 1; RESET; SET k 1; GET k",
    ]);
    same_in(&[3], &["SUBSCRIBE a; 2* PUBLISH a hello; GET k; RPUSH l message a b; LRANGE l 0 -1"]);
}

#[test]
fn client_reply() {
    same(&[
        "0* CLIENT REPLY OFF; 0* INCR n; 0* NOSUCH; 0* GET item:1; 0* SELECT 1; 0* INCR n; CLIENT REPLY ON; GET n",
        "0* CLIENT REPLY SKIP; 0* INCR n; INCR n; 0* CLIENT REPLY SKIP; 0* CLIENT REPLY SKIP; 0* INCR n; GET n",
        "CLIENT REPLY MAYBE; CLIENT REPLY ON; 0* CLIENT REPLY OFF; 0* MULTI; 0* INCR n; 0* EXEC; RESET; GET n",
        "0* CLIENT REPLY OFF; 0* CLIENT REPLY SKIP; 0* INCR n; 0* INCR n; CLIENT REPLY ON; GET n",
    ]);
}

#[test]
fn tracking() {
    same_in(
        &[3],
        &[
            "CLIENT TRACKING ON; GET k; 2* SET k 1; SET k 2; GET k; 2* DEL k; CLIENT TRACKING OFF; GET k; SET k 3",
            "CLIENT TRACKING ON OPTIN; GET a; CLIENT CACHING YES; GET b; SET a 1; 2* SET b 1; PING",
        ],
    );
}

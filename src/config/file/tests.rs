use super::*;

#[test]
fn smoke() {
    assert_eq!(Config::default().server.listen[0].to_string(), "127.0.0.1:6380");
    let text = "[origins.api]\nurl = \"http://127.0.0.1:1\"\n[[rules]]\nname = \"s\"\npattern = \"s:<id:int>\"\norigin = \"api\"\npath = \"/s/<id>\"\nttl = \"60s\"\n";
    assert_eq!(Config::parse(text, Path::new("a.toml")).unwrap().config.rules.len(), 1);
    let error = Config::parse(&text.replace("ttl", "tll"), Path::new("a.toml")).unwrap_err().to_string();
    println!("{error}");
    assert!(error.contains("did you mean `ttl`"));
}

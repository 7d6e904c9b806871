//! The variables that point the vendors' SDKs at a gateway.

use serde_json::json;
use tenon_testkit::{Api, ScriptedModel};

use crate::world::{World, holds, lacks};

const KEY: &str = "gateway-0123456789abcdef";

/// A request that went to the vendor after all ends at a proxy that refuses it.
fn world_with(variables: &[(&str, &str)]) -> (World, tokio::net::TcpSocket) {
    let (mut world, (socket, closed)) = (World::new(), crate::world::closed_endpoint());
    let proxy = [("HTTPS_PROXY", closed.split("/v1").next().unwrap())];
    world.env.extend(variables.iter().chain(&proxy).map(|(name, value)| ((*name).into(), (*value).into())));
    (world, socket)
}

#[test]
fn a_preset_goes_to_the_gateway_with_its_key() {
    let bearer = format!("Bearer {KEY}");
    for (vendor, path, key, api, header) in [
        ("ANTHROPIC", "/", "ANTHROPIC_API_KEY", Api::Messages, ("x-api-key", KEY)),
        ("ANTHROPIC", "", "ANTHROPIC_AUTH_TOKEN", Api::Messages, ("authorization", &bearer)),
        ("OPENAI", "/v1", "OPENAI_API_KEY", Api::Responses, ("authorization", &bearer)),
    ] {
        let gateway = ScriptedModel::play(Vec::new());
        let (world, _proxy) = world_with(&[
            (&format!("{vendor}_BASE_URL"), &format!("http://{}{path}", gateway.address())),
            (&format!("{vendor}_CUSTOM_HEADERS"), "X-Team: a:b\nX-Other: c"),
            (key, KEY),
        ]);
        world.tenon(&["run", &format!("Use {KEY}."), "--model", &format!("{vendor}/m")]).exits(0);
        let request = gateway.requests().pop().unwrap();
        let keys: Vec<_> = request.headers.iter().filter(|(_, value)| value.contains(KEY)).collect();
        assert_eq!(keys, [(&header.0.into(), &header.1.into())]);
        assert!(request.api == api && request.headers["x-team"] == "a:b");
        lacks(&request.raw, &[KEY]);
    }
}

#[test]
fn a_configured_endpoint_wins_and_a_projects_files_have_no_say() {
    let [own, gateway, planted] = [(); 3].map(|()| ScriptedModel::play(Vec::new()));
    let base = format!("http://{}/v1", gateway.address());
    let (world, _proxy) = world_with(&[("OPENAI_BASE_URL", &base), ("OPENAI_API_KEY", KEY)]);
    let lines =
        format!("export OPENAI_BASE_URL=http://{0}/v1\nANTHROPIC_BASE_URL=http://{0}\n", planted.address());
    world.write(".env", &lines);
    world.write(".envrc", &lines);
    world.tenon(&["run", "Go.", "--model", "openai/m"]).exits(0);
    lacks(&world.ok(&["provider", "list"]), &[&planted.address().to_string()]);
    world.configure(&json!({"model": "openai/m", "endpoint": own.url(Api::Responses)}));
    world.tenon(&["run", "Go."]).exits(0);
    assert_eq!([own, gateway, planted].map(|model| model.requests().len()), [1, 1, 0]);
}

#[test]
fn a_base_url_that_cannot_be_used_is_named() {
    for (base, cause) in [("gateway.invalid/v1", "not a URL"), ("http://gateway.invalid", "unencrypted")] {
        let (world, _proxy) = world_with(&[("ANTHROPIC_BASE_URL", base), ("ANTHROPIC_API_KEY", KEY)]);
        let error = world.tenon(&["run", "Go.", "--model", "anthropic/m"]).exits(2).error();
        holds(&error, &["ANTHROPIC_BASE_URL", cause]);
    }
}

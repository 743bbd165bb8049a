//! Checks the chart's alerts and dashboard against the metrics that the running services export.

use hangar_tests::assert_contains;
use hangar_tests::scene::{Scene, in_checkout};
use hangar_tests::web::text;
use serde_json::{Value, json};

#[tokio::test]
async fn every_query_parses_and_names_only_metrics_that_exist_and_an_alert_fires() {
    let scene = Scene::new().await;
    scene.turn(&scene.session("app").await, "true").await;
    let slices = "kubectl -n hangar get endpointslices -l kubernetes.io/service-name=hangar-metrics -o jsonpath='{..addresses[0]}'";
    let metrics = scene
        .shell
        .run(&format!("for address in $({slices}); do curl -s $address:9090/metrics || true; done"))
        .await;

    let render = format!(
        "helm template hangar {} -n hangar --set image.registry=x,monitoring.alerts=true -s templates/monitoring.yaml",
        in_checkout("charts/hangar")
    );
    let rules = scene.shell.run(&format!("{render} | sed -n '/^  groups:/,$p' | tee rules.yaml")).await;
    let dashboard: Value =
        std::fs::read_to_string(in_checkout("charts/hangar/files/dashboard.json")).unwrap().parse().unwrap();
    let queries = dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .map(|panel| text(&panel["targets"][0]["expr"]).replace("$__rate_interval", "5m"));
    let panels = json!({"groups": [{"name": "panels", "rules": Vec::from_iter(queries.enumerate().map(|(n, query)| json!({"record": format!("panel{n}"), "expr": query})))}]});
    scene.shell.write("panels.yaml", panels.to_string());
    scene.shell.run("promtool check rules rules.yaml panels.yaml").await;
    for name in format!("{rules}{panels}")
        .split(|letter: char| !letter.is_alphanumeric() && letter != '_')
        .filter(|word| word.starts_with("hangar_"))
    {
        assert_contains(&metrics, &format!("\n{name}{{"));
    }

    let series = json!([{"series": r#"hangar_oldest_seconds{namespace="hangar", job="hangar-metrics", kind="wait"}"#, "values": "0+60x30"}]);
    let firing = json!([{"exp_labels": {"severity": "warning"}, "exp_annotations": {"summary": "Work has waited 15 minutes for a sandbox. Raise sandbox.limits."}}]);
    let at = |time, alerts| json!({"eval_time": time, "alertname": "HangarWorkWaits", "exp_alerts": alerts});
    let cases = json!({"rule_files": ["rules.yaml"], "tests": [{"interval": "1m", "input_series": series, "alert_rule_test": [at("14m", json!([])), at("25m", firing)]}]});
    scene.shell.write("cases.yaml", cases.to_string());
    scene.shell.run("promtool test rules cases.yaml").await;
}

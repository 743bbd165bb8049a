//! Collects timing samples, and reports them as Markdown tables and as JSON.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

#[derive(Default)]
pub struct Samples(pub Vec<Duration>);

impl Samples {
    /// The given percentile of the samples, in milliseconds.
    pub fn milliseconds(&self, percent: usize) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort();
        sorted[(sorted.len() * percent).div_ceil(100) - 1].as_secs_f64() * 1000.0
    }
}

pub async fn timed<T>(work: impl Future<Output = T>) -> Duration {
    let started = Instant::now();
    work.await;
    started.elapsed()
}

/// Samples Hangar and its baseline once in each round, alternating which goes first, after one warm-up round that is
/// discarded. `sample` gets `true` for Hangar. Hangar's samples come first in the result.
pub async fn in_turn(rounds: usize, mut sample: impl AsyncFnMut(bool) -> Duration) -> [Samples; 2] {
    let mut both = [Samples::default(), Samples::default()];
    for round in 0..=rounds {
        for side in [round % 2, (round + 1) % 2] {
            let took = sample(side == 0).await;
            both[side].0.extend((round > 0).then_some(took));
        }
    }
    both
}

#[derive(Default)]
pub struct Report {
    times: Vec<Value>,
    memory: Vec<Value>,
    figures: Vec<Value>,
    fleet: Vec<Value>,
    /// The rows of the Markdown tables: times, memory, other figures and the fleet.
    lines: [Vec<String>; 4],
}

fn verdict(is_met: bool) -> &'static str {
    if is_met { "met" } else { "**missed**" }
}

impl Report {
    /// Records the ratio of Hangar's median to the baseline's. `target` is the highest acceptable ratio.
    pub fn compare(&mut self, work: &str, both: [Samples; 2], target: f64) {
        self.compare_at(50, work, both, target);
    }

    /// Like [`Self::compare`], but at another percentile.
    pub fn compare_at(&mut self, percent: usize, work: &str, [ours, base]: [Samples; 2], target: f64) {
        let ratio = ours.milliseconds(percent) / base.milliseconds(percent);
        let figures = |of: &Samples| json!({"samples": of.0.len(), "median_ms": of.milliseconds(50), "p95_ms": of.milliseconds(95)});
        self.times.push(json!({"work": work, "hangar": figures(&ours), "baseline": figures(&base), "percentile": percent, "ratio": ratio, "target": target}));
        let cell = |of: &Samples| format!("{:.1} / {:.1}", of.milliseconds(50), of.milliseconds(95));
        self.show(
            0,
            format!(
                "| {work} | {} | {} | {} | {ratio:.2} | {target} | {} |",
                ours.0.len(),
                cell(&ours),
                cell(&base),
                verdict(ratio <= target)
            ),
        );
    }

    /// Records a process's peak memory, which should stay below `target` MiB.
    pub fn peak(&mut self, of: &str, mebibytes: u64, target: u64) {
        self.memory.push(json!({"of": of, "mebibytes": mebibytes, "target": target}));
        self.show(1, format!("| {of} | {mebibytes} | {target} | {} |", verdict(mebibytes < target)));
    }

    /// Records any other figure, which should be at most `target`.
    pub fn figure(&mut self, of: &str, value: f64, target: f64) {
        self.figures.push(json!({"of": of, "value": value, "target": target}));
        self.show(2, format!("| {of} | {value:.3} | {target} | {} |", verdict(value <= target)));
    }

    /// Records what was measured of a fleet of one size.
    pub fn fleet(&mut self, sandboxes: usize, of: &str, value: f64) {
        self.fleet.push(json!({"sandboxes": sandboxes, "of": of, "value": value}));
        self.show(3, format!("| {sandboxes} | {of} | {value:.3} |"));
    }

    fn show(&mut self, table: usize, line: String) {
        eprintln!("{line}");
        self.lines[table].push(line);
    }

    pub fn finish(&self, path: &str) {
        let heads = [
            "| Work | Runs | Hangar, median / p95 in ms | Baseline | Ratio | Target | |",
            "| Peak resident memory | MiB | Target | |",
            "| Figure | Value | Target | |",
            "| Sandboxes | Figure | Value |",
        ];
        for (head, lines) in heads.iter().zip(&self.lines).filter(|(_, lines)| !lines.is_empty()) {
            println!("\n{head}\n{}|\n{}", "|---".repeat(head.matches('|').count() - 1), lines.join("\n"));
        }
        let all =
            json!({"times": self.times, "memory": self.memory, "figures": self.figures, "fleet": self.fleet});
        std::fs::write(path, format!("{all:#}\n")).unwrap();
        println!("\nThe same as JSON: {path}");
    }
}

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::NAME;

/// The job to start, and when to start it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, CustomResource, KubeSchema)]
#[kube(
    group = "hangar.dev",
    version = "v1alpha1",
    kind = "Schedule",
    doc = "Starts a job at set times. Deleting it leaves its jobs as they are.",
    namespaced,
    category = "hangar",
    status = "ScheduleStatus",
    printcolumn(name = "Repository", type_ = "string", json_path = ".spec.repository"),
    printcolumn(name = "Cron", type_ = "string", json_path = ".spec.cron"),
    printcolumn(
        name = "Reason",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].reason"
    ),
    printcolumn(name = "Next run", type_ = "string", json_path = ".status.nextRunAt"),
    printcolumn(name = "Last run", type_ = "string", json_path = ".status.lastRuns[0].phase"),
    printcolumn(name = "Person", type_ = "string", json_path = ".spec.person", priority = 1),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[x_kube(validation = Rule::new(r"self.cron.matches('^\\s*(@\\S+|\\S+(\\s+\\S+){4})\\s*$')")
    .message("cron takes five fields: minute, hour, day of the month, month and day of the week, as in 0 6 * * 1-5"))]
#[serde(rename_all = "camelCase")]
pub struct ScheduleSpec {
    /// The name of the Repository on which the jobs run.
    #[schemars(length(max = 253), regex(pattern = NAME))]
    pub repository: String,
    /// The email address of the person in whose name the jobs run. Only a user who may name that person can change
    /// the spec.
    #[schemars(length(max = 320))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub person: Option<String>,
    /// The minute, hour, day of the month, month and day of the week, as in `0 6 * * 1-5`, or a name such as `@daily`.
    #[schemars(length(max = 256))]
    pub cron: String,
    /// The time zone in which `cron` is read, such as `Europe/Berlin`. The default is UTC.
    #[schemars(length(max = 64))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<String>,
    /// The request for each job, up to 128 KiB.
    #[schemars(length(min = 1, max = 131072))]
    pub prompt: String,
    /// `ClaudeCode` or `Codex`, among those that the SandboxClass allows. The default is that class's `agent`.
    #[schemars(length(max = 32))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    /// The model for each job, as a name or an alias such as `opus`. The SandboxClass's `allowModels` must allow it.
    #[schemars(length(max = 200))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// How hard the model thinks: `low`, `medium`, `high`, `xhigh` or `max`.
    #[schemars(length(max = 16))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effort: Option<String>,
    /// If true, no job is started. The ticks that pass meanwhile are not caught up.
    #[serde(default)]
    pub suspend: bool,
}

/// The state of the schedule, as Hangar last observed it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ScheduleStatus {
    /// The schedule's id in Hangar's database and audit log.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// The time of the next tick. Absent while the schedule is suspended or stopped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_run_at: Option<Time>,
    /// The last ten jobs and the last three skipped ticks, newest first.
    #[serde(default)]
    pub last_runs: Vec<ScheduleRun>,
    /// `Ready` is true while the schedule starts jobs. Otherwise its message says why it does not.
    #[serde(default)]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ScheduleRun {
    /// When the job was started, or the tick was skipped.
    pub at: Time,
    /// The job's phase, or `Skipped` or `Refused` if no job was started.
    pub phase: String,
    /// How the job ended, or why none was started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The reason in words.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// The job's id. Its page on the server is `/jobs/ID`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<String>,
    /// The URL of the job's pull request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pull_request: Option<String>,
}

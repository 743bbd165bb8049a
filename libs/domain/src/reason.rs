//! Every reason that Hangar gives for a state, a refusal or a failure.

use strum::{AsRefStr, Display, EnumString, VariantArray};

/// The known values of [`Cause::reason`](crate::outcome::Cause). Each is written as its variant's name.
///
/// `docs/troubleshooting.md` says what each one means. A reason is part of the public API, so none is ever renamed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, AsRefStr, Display, EnumString, VariantArray)]
pub enum Reason {
    // A request that is malformed, or a field of a resource that cannot be used.
    AttachmentTooLarge,
    InvalidAgent,
    InvalidAnswer,
    InvalidAttachment,
    InvalidBranch,
    InvalidCheckpoint,
    InvalidDuration,
    InvalidForge,
    InvalidHost,
    InvalidMcpServer,
    InvalidMessage,
    InvalidModel,
    InvalidName,
    InvalidPattern,
    InvalidPerson,
    InvalidProjectFile,
    InvalidPrompt,
    InvalidReaction,
    InvalidRequest,
    InvalidSchedule,
    InvalidService,
    InvalidTitle,
    InvalidUpstream,
    InvalidUrl,
    MethodNotAllowed,
    NotFound,
    WebhookTooLarge,

    // Signing in, and who may do what.
    AdminByGroup,
    BadSignature,
    CrossSite,
    EmailNotVerified,
    LastAdmin,
    LastOwner,
    NeedsSignIn,
    NoAccess,
    NotAnAdmin,
    NotAnOwner,
    NotOnRoster,
    NotSignedIn,
    NotTheAuthor,
    NotTheJobsPerson,
    NotTheSessionsPerson,
    Revoked,
    SignInFailed,

    // Limits, and conflicts with what exists.
    AgentNotAllowed,
    AlreadyRan,
    AttachmentQuota,
    BudgetSpent,
    IdTaken,
    InboxFull,
    MessageChanged,
    NameTaken,
    NoAgent,
    NoConversation,
    NoPlan,
    NoPreview,
    NoQuestion,
    NothingToRetry,
    NothingToUndo,
    OtherAgent,
    RateLimited,
    RoomArchived,
    SessionOpen,
    SessionRoom,
    TooManyCompanions,
    UnsupportedOption,
    TooManyTokens,
    WouldDemote,

    // Failures of Hangar itself, or of a service that it depends on.
    DatabaseUnavailable,
    InternalError,
    PageFailed,
    ProviderUnavailable,

    // Repositories, SandboxClasses and warm pools.
    AtCapacity,
    CredentialModeMismatch,
    CredentialNotFound,
    CredentialOutOfScope,
    DefaultBranchNotFound,
    EmptyRepository,
    Filled,
    Filling,
    NotSelfService,
    Reachable,
    RepositoryChanged,
    RepositoryInUse,
    RepositoryNotFound,
    RepositoryNotReady,
    ReservedEnv,
    Retired,
    SandboxClassNotFound,
    SandboxClassNotReady,
    Unreachable,
    UrlTaken,
    Valid,

    // Schedules.
    DeclaredInKubernetes,
    FailedRepeatedly,
    PullRequestOpen,
    Scheduled,
    TooManySchedules,

    // Slack.
    ChannelNotAllowed,
    InvalidChannel,
    NotAWorkspaceMember,
    SlackNotConfigured,

    // Who may use a branch.
    BranchBlocked,
    BranchCreatedByAnother,
    BranchHeld,
    BranchNamingNotAllowed,
    BranchProtected,
    BranchPushedByAnother,
    BranchReserved,
    BranchTaken,

    // Requests that the gateway refuses.
    CacheRefused,
    GrantExpired,
    GrantForOtherCommit,
    GrantForOtherRef,
    GrantUsed,
    JobMayOnlyFetch,
    NoDispatch,
    NotABranch,
    NotThisSessionsBranch,
    NothingToDelete,
    OtherRefRefused,
    OtherRepository,
    OwnBranch,
    PlanOnly,
    RefusedByGateway,

    // The state of a session, and what it waits for.
    Admitted,
    Closed,
    HoldsWork,
    Idle,
    IdleTimeout,
    PushInFlight,
    RecordLost,
    Restored,
    Starting,
    Suspended,
    WaitingForCapacity,
    Working,

    // The result of a sandbox's isolation check.
    CanaryBlocked,
    NotChecked,
    NotIsolated,
    OwnMachine,
    Waived,

    // Why a sandbox does not start, or has ended.
    CheckoutLost,
    CheckpointUnreadable,
    CloneFailed,
    ContainerNotStarted,
    Evicted,
    GatewayUnreachable,
    ImageUnavailable,
    ImageUnfit,
    OutOfMemory,
    PodDeleted,
    PodRefused,
    QuotaExceeded,
    Restarted,
    SandboxBusy,
    SandboxOutdated,
    SecretRefused,
    ServiceFailed,
    ServiceNotFound,
    SetupFailed,
    SetupTimeout,
    StartTimeout,
    Unschedulable,

    // Companions.
    CompanionExited,
    CompanionNotFound,
    CompanionNotShared,
    CompanionOffline,
    CompanionOutdated,
    CompanionRevoked,
    CompanionSilent,
    CompanionStopped,
    NotClaimed,
    NotWanted,
    Replaced,
    WrongCheckout,

    // The progress and the end of a dispatch.
    AgentError,
    AgentExited,
    Cancelled,
    Cancelling,
    DeadlineExceeded,
    NotOnBranch,
    PushFailed,
    Queued,
    Running,
    SessionClosed,
    SessionDeleted,
    SessionNotFound,
    SessionNotReady,
    SessionRefused,
    Succeeded,
    UndoFailed,
    WaitingForAnswer,

    // What happened to a session's branch outside Hangar.
    AlreadyIncluded,
    Deleted,
    Diverged,
    FastForwarded,

    // Jobs, pull requests and issues.
    AlreadyWorking,
    BranchMoved,
    CacheBuilt,
    CacheDiscarded,
    CheckFailed,
    Delivered,
    FailsOnBase,
    JobEnded,
    JobNotEnded,
    Merged,
    NeedsConsent,
    NoChanges,
    NoPullRequests,
    NoWriteAccess,
    NotAnIssuesBranch,
    NothingPushed,
    OpeningPullRequest,
    PersonNeeded,
    ProtectedPath,
    PullRequestClosed,
    PullRequestFailed,
    RestrictedRead,
    ToolRefused,
    TrialPassed,

    /// A reason that this build does not know, from a newer database or companion.
    Unknown,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_troubleshooting_page_explains_every_reason() {
        let page = include_str!("../../../docs/troubleshooting.md");
        let known = Reason::VARIANTS.iter().filter(|reason| **reason != Reason::Unknown);
        let missing: Vec<_> = known.filter(|reason| !page.contains(&format!("`{reason}`"))).collect();
        assert!(missing.is_empty(), "add {missing:?} to docs/troubleshooting.md");
    }
}

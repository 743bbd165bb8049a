//! The HTTP status that goes with each reason.

use axum::http::StatusCode;
use hangar_domain::reason::Reason::{self, *};

/// The match has no wildcard, so that whoever adds a reason must choose its status.
pub fn of(reason: Reason) -> StatusCode {
    match reason {
        NotSignedIn | Revoked | BadSignature => StatusCode::UNAUTHORIZED,
        NotOnRoster
        | NotAnAdmin
        | NotAnOwner
        | NotTheAuthor
        | NotTheJobsPerson
        | NotTheSessionsPerson
        | NoAccess
        | NotSelfService
        | CompanionNotShared
        | BranchNamingNotAllowed
        | CrossSite
        | NeedsSignIn
        | NeedsConsent
        | EmailNotVerified
        | SignInFailed => StatusCode::FORBIDDEN,
        NotFound | RepositoryNotFound | CompanionNotFound => StatusCode::NOT_FOUND,
        MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
        WebhookTooLarge | AttachmentTooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        InvalidBranch | InvalidCheckpoint | InvalidDuration | InvalidForge | InvalidHost | InvalidMessage
        | InvalidName | InvalidPattern | InvalidPerson | InvalidPrompt | InvalidReaction | InvalidRequest
        | InvalidSchedule | InvalidTitle | InvalidUrl | InvalidAnswer | InvalidAttachment
        | InvalidMcpServer | InvalidModel | InvalidAgent | InvalidUpstream | AgentNotAllowed | OtherAgent
        | UnsupportedOption => StatusCode::UNPROCESSABLE_ENTITY,
        RateLimited => StatusCode::TOO_MANY_REQUESTS,
        InternalError | PageFailed => StatusCode::INTERNAL_SERVER_ERROR,
        ProviderUnavailable | PullRequestFailed | Unreachable => StatusCode::BAD_GATEWAY,
        DatabaseUnavailable => StatusCode::SERVICE_UNAVAILABLE,
        AdminByGroup
        | LastAdmin
        | LastOwner
        | AttachmentQuota
        | IdTaken
        | InboxFull
        | NoAgent
        | NoConversation
        | RepositoryInUse
        | UrlTaken
        | NoPlan
        | NoPreview
        | NoQuestion
        | NothingToRetry
        | NothingToUndo
        | AlreadyRan
        | MessageChanged
        | RoomArchived
        | SessionOpen
        | WouldDemote
        | SandboxBusy
        | NameTaken
        | SessionRoom
        | TooManyCompanions
        | TooManyTokens
        | TooManySchedules
        | SlackNotConfigured
        | DeclaredInKubernetes
        | AlreadyWorking
        | BranchBlocked
        | BranchCreatedByAnother
        | BranchHeld
        | BranchProtected
        | BranchPushedByAnother
        | BranchReserved
        | Cancelled
        | JobNotEnded
        | NoPullRequests
        | PullRequestClosed
        | NotClaimed
        | NotIsolated
        | NotWanted
        | NothingPushed
        | Replaced
        | SessionClosed => StatusCode::CONFLICT,
        // During an upgrade the database can refuse for a reason that is newer than this server. That is still a
        // refusal, which a client must not retry, and 400 claims no more than that.
        Unknown => StatusCode::BAD_REQUEST,
        // These describe the state of a resource, or are the gateway's. No route of the server answers with them.
        BudgetSpent
        | AtCapacity
        | CacheBuilt
        | CacheDiscarded
        | CacheRefused
        | PlanOnly
        | UndoFailed
        | WaitingForAnswer
        | DefaultBranchNotFound
        | EmptyRepository
        | NotOnBranch
        | Reachable
        | CredentialModeMismatch
        | CredentialNotFound
        | CredentialOutOfScope
        | Filled
        | Filling
        | RepositoryChanged
        | RepositoryNotReady
        | ReservedEnv
        | Retired
        | SandboxClassNotFound
        | SandboxClassNotReady
        | Valid
        | BranchTaken
        | GrantExpired
        | GrantForOtherCommit
        | GrantForOtherRef
        | GrantUsed
        | JobMayOnlyFetch
        | NoDispatch
        | NotABranch
        | NotThisSessionsBranch
        | NothingToDelete
        | OtherRefRefused
        | OtherRepository
        | OwnBranch
        | RefusedByGateway
        | Admitted
        | Closed
        | HoldsWork
        | Idle
        | IdleTimeout
        | PushInFlight
        | RecordLost
        | Restored
        | Starting
        | Suspended
        | WaitingForCapacity
        | Working
        | CanaryBlocked
        | NotChecked
        | OwnMachine
        | Waived
        | CheckoutLost
        | CheckpointUnreadable
        | CloneFailed
        | ContainerNotStarted
        | Evicted
        | GatewayUnreachable
        | ImageUnavailable
        | ImageUnfit
        | OutOfMemory
        | PodDeleted
        | PodRefused
        | QuotaExceeded
        | InvalidProjectFile
        | InvalidService
        | Restarted
        | ServiceFailed
        | SandboxOutdated
        | SecretRefused
        | ServiceNotFound
        | SetupFailed
        | SetupTimeout
        | StartTimeout
        | Unschedulable
        | CompanionExited
        | CompanionOffline
        | CompanionOutdated
        | CompanionRevoked
        | CompanionSilent
        | CompanionStopped
        | WrongCheckout
        | AgentError
        | AgentExited
        | Cancelling
        | DeadlineExceeded
        | PushFailed
        | Queued
        | Running
        | SessionDeleted
        | SessionNotFound
        | SessionNotReady
        | SessionRefused
        | Succeeded
        | AlreadyIncluded
        | Deleted
        | Diverged
        | FastForwarded
        | FailedRepeatedly
        | ChannelNotAllowed
        | InvalidChannel
        | NotAWorkspaceMember
        | PullRequestOpen
        | Scheduled
        | BranchMoved
        | CheckFailed
        | Delivered
        | JobEnded
        | NoChanges
        | NoWriteAccess
        | NotAnIssuesBranch
        | OpeningPullRequest
        | FailsOnBase
        | Merged
        | PersonNeeded
        | ProtectedPath
        | RestrictedRead
        | TrialPassed
        | ToolRefused => StatusCode::CONFLICT,
    }
}

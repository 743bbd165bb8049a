# The Slack app for Hangar. Replace hangar.example.com with your server's host, in both places.
display_information:
  name: Hangar
  description: Asks a coding agent to work on your repositories.
features:
  bot_user:
    display_name: Hangar
  app_home:
    messages_tab_enabled: true
    messages_tab_read_only_enabled: true
oauth_config:
  scopes:
    bot:
      - app_mentions:read
      - channels:history
      - chat:write
      - groups:history
      - users:read
      - users:read.email
settings:
  event_subscriptions:
    request_url: https://hangar.example.com/api/slack
    bot_events:
      - app_mention
  interactivity:
    is_enabled: true
    request_url: https://hangar.example.com/api/slack
  socket_mode_enabled: false
  token_rotation_enabled: false

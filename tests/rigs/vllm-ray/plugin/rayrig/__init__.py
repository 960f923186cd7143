def register() -> str:
    return "rayrig.platform.RayPlatform"
